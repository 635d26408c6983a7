"""The rankings that the R package Rankcluster distributes (GPL). Each is downloaded on first use."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from mixzoo.datasets.download import cached_file
from mixzoo.datasets.rankings.rankings import Rankings

BASE_URL = "https://raw.githubusercontent.com/modal-inria/Rankcluster/aa2163b53af15ca70e51ed47caa4fd53ccbb9516/data"
CHECKSUMS = {
    "APA": "d6493447e32b2a13dbef034a890c7aeaf2cc33b3c6f38b664d3abd0f1df41521",
    "big4": "14823d2f5794adcbc69695421928423627a47ea1ae8ed29920d10d87bf5590d9",
    "eurovision": "8b524ace4c9490f3e3b87d5dc2add9cb886b010c52127e8a06046058195c99c1",
    "quiz": "6aec77334cade49219bb09b6ef5bc325ccd7a884fc5ab96f45a04d5775d9b368",
    "sports": "226f4e319217051fed7f720f353d34b3e81609c02aa40b587aaf13cb5152fda3",
    "words": "298e949d053a2919a90d36811606cc60effdcfbe932f86e302f575b10dc01ddf",
}


def fetch_apa() -> Rankings:
    """The 5,738 complete ballots for five candidates, A to E, in the APA's 1980 election (Diaconis 1988)."""
    return _fetch("APA", {"": ["A", "B", "C", "D", "E"]})[""]


def fetch_big4() -> dict[str, Rankings]:
    """Four English football clubs in 21 seasons, ranked by UEFA ("uefa", with two ties) and in the league ("pl")."""
    clubs = ["Manchester United", "Liverpool", "Arsenal", "Chelsea"]
    return _fetch("big4", {"uefa": clubs, "pl": clubs}, "season")


def fetch_eurovision() -> dict[str, Rankings]:
    """How 34 countries ranked eight finalists of the song contest, for "2007" to "2012". All are partial."""
    finalists = ["France", "Germany", "Greece", "Romania", "Russia", "Spain", "Ukraine", "United Kingdom"]
    return _fetch("eurovision", {str(year): finalists for year in range(2007, 2013)}, "country")


def fetch_quiz() -> dict[str, Rankings]:
    """Answers of 70 students to four quizzes, "lit", "foot", "math" and "cin" (Jacques and Biernacki).

    They order writers and films by date, teams by increasing number of World Cups, and numbers by size.
    """
    quizzes = {
        "lit": ["Hugo", "Molière", "Camus", "Rousseau"],
        "foot": ["France", "Germany", "Brazil", "Italy"],
        "math": ["pi/3", "log(1)", "exp(2)", "(1+sqrt(5))/2"],
        "cin": ["Inglourious Basterds", "Pulp Fiction", "Reservoir Dogs", "Jackie Brown"],
    }
    return _fetch("quiz", quizzes)


def fetch_sports() -> Rankings:
    """Seven sports, ranked by 130 students by their wish to take part (Marden 1995)."""
    sports = ["Baseball", "Football", "Basketball", "Tennis", "Cycling", "Swimming", "Jogging"]
    return _fetch("sports", {"": sports})[""]


def fetch_words() -> Rankings:
    """Five words, ranked by 98 students from least to most associated with "Idea" (Fligner and Verducci 1986)."""
    return _fetch("words", {"": ["Thought", "Play", "Theory", "Dream", "Attention"]})[""]


def _fetch(name: str, items: Mapping[str, Sequence[str]], row_name: str | None = None) -> dict[str, Rankings]:
    """Cut the file's matrix of ranks, in which the rankings of a row stand side by side."""
    import rdata

    path = cached_file(f"rankings/{name}.rda", f"{BASE_URL}/{name}.rda", CHECKSUMS[name])
    matrix = rdata.read_rda(path, default_encoding="utf-8")[name]["data"]
    index = None if row_name is None else pd.Index(matrix["dim_0"].to_numpy().tolist(), name=row_name)
    blocks = np.split(np.asarray(matrix), np.cumsum([len(names) for names in items.values()])[:-1], axis=1)
    return {
        key: Rankings.from_ranks(pd.DataFrame(block, index), names, ties="min")
        for (key, names), block in zip(items.items(), blocks, strict=True)
    }
