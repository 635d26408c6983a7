import hashlib
import os
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pooch
import pytest
import rdata

from mixzoo import datasets
from mixzoo.core.errors import DataError
from mixzoo.datasets import rankcluster


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A made-up words.rda on a loopback server, and an empty cache."""
    file = tmp_path / "site" / "words.rda"
    file.parent.mkdir()
    rdata.write_rda(file, {"words": {"data": np.array([[3.0, 1, 2, 5, 4], [0, 0, 1, 0, 0]])}})
    monkeypatch.setitem(rankcluster.CHECKSUMS, "words", hashlib.sha256(file.read_bytes()).hexdigest())
    monkeypatch.setenv("MIXZOO_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=file.parent)) as server:
        monkeypatch.setattr(rankcluster, "BASE_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield file
        server.shutdown()


def test_a_file_is_downloaded_once(served, tmp_path):
    words = datasets.fetch_words()
    assert words.to_orderings()[0] == ["Play", "Theory", "Thought", "Attention", "Dream"]
    assert (tmp_path / "cache/rankings/words.rda").read_bytes() == served.read_bytes()
    served.unlink()
    assert datasets.fetch_words() == words


def test_the_default_cache_is_the_users(served, tmp_path, monkeypatch):
    monkeypatch.delenv("MIXZOO_DATA")
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / name)
    datasets.fetch_words()
    assert (tmp_path / "mixzoo/rankings/words.rda").is_file()


@pytest.mark.parametrize("spoil", [Path.unlink, partial(Path.write_bytes, data=b"other")], ids=["absent", "changed"])
def test_a_failed_download_leaves_nothing(served, tmp_path, spoil):
    spoil(served)
    with pytest.raises(DataError, match=r"(?s)Could not download.*MIXZOO_DATA"):
        datasets.fetch_words()
    assert not list((tmp_path / "cache/rankings").iterdir())


def test_a_different_file_is_neither_read_nor_replaced(served, tmp_path):
    user_file = tmp_path / "cache/rankings/words.rda"
    user_file.parent.mkdir(parents=True)
    user_file.write_bytes(b"mine")
    with pytest.raises(DataError, match="checksum"):
        datasets.fetch_words()
    assert user_file.read_bytes() == b"mine"


def published(name):
    if not Path(os.environ.get("MIXZOO_DATA", "absent"), "rankings", f"{name}.rda").is_file():
        pytest.skip(f"MIXZOO_DATA lacks rankings/{name}.rda")
    return getattr(datasets, f"fetch_{name.lower()}")()


@pytest.mark.parametrize(("name", "shape"), [("APA", (5738, 5)), ("sports", (130, 7)), ("words", (98, 5))])
def test_single_rankings(name, shape):
    rankings = published(name)
    assert rankings.codes.shape == shape
    assert rankings.is_complete.all()


def test_eurovision_is_partial_and_labelled_by_country():
    votes = published("eurovision")
    assert list(votes) == ["2007", "2008", "2009", "2010", "2011", "2012"]
    assert all(year.index.equals(votes["2007"].index) for year in votes.values())
    assert (len(votes["2007"]), votes["2007"].index[0]) == (34, "Albania")
    assert votes["2007"].to_orderings()[0][:4] == ["Spain", "Greece", "Germany", "France"]


def test_big4_keeps_its_ties():
    uefa = published("big4")["uefa"]
    assert uefa.index[~uefa.is_complete].tolist() == ["2000-2001", "2009-2010"]


def test_students_mostly_know_the_order_of_the_numbers():
    order = published("quiz")["math"].mean_ranks().sort_values()
    assert order.index.tolist() == ["log(1)", "pi/3", "(1+sqrt(5))/2", "exp(2)"]
