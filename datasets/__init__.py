"""Bundled and downloaded data, rankings, curves, and the readers of users' files."""

from mixzoo.datasets.bundled import (
    load_aeres,
    load_bfi,
    load_canadian_weather,
    load_concrete,
    load_faithful,
    load_game,
    load_growth,
    load_penguins,
)
from mixzoo.datasets.curves.curves import Curves
from mixzoo.datasets.rankcluster import fetch_apa, fetch_big4, fetch_eurovision, fetch_quiz, fetch_sports, fetch_words
from mixzoo.datasets.rankings.rankings import Rankings
from mixzoo.datasets.readers.files import read_table
from mixzoo.datasets.readers.preflib import read_preflib
from mixzoo.datasets.readers.table import Table
from mixzoo.datasets.sequences.sequences import StateSequences
from mixzoo.datasets.simulation import make_kfc

__all__ = [
    "Curves",
    "Rankings",
    "StateSequences",
    "Table",
    "fetch_apa",
    "fetch_big4",
    "fetch_eurovision",
    "fetch_quiz",
    "fetch_sports",
    "fetch_words",
    "load_aeres",
    "load_bfi",
    "load_canadian_weather",
    "load_concrete",
    "load_faithful",
    "load_game",
    "load_growth",
    "load_penguins",
    "make_kfc",
    "read_preflib",
    "read_table",
]
