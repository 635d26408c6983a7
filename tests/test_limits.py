"""An input beyond a stated limit raises an error that names the limit."""

import numpy as np
import pandas as pd
import pytest

import mixzoo as mz


def fit_mixture(family, data, n_clusters=2):
    return mz.fit(mz.Mixture(family, n_clusters), data)


def create_rankings(n_items):
    return mz.Rankings.from_orderings([range(n_items), range(n_items)[::-1]])


CALLS_BEYOND_LIMIT = {
    "1,000": lambda: mz.Mixture(mz.DSO(), 1001),
    "100,000": lambda: fit_mixture(mz.Poisson(), np.ones((2, 100_001))),
    "2,000": lambda: fit_mixture(mz.Gaussian(), np.eye(3, 2001)),
    "101": lambda: fit_mixture(mz.DSO(range(102)), [0, 1]),
    "200": lambda: create_rankings(201),
    "100": lambda: fit_mixture(mz.Thurstone(), create_rankings(101)),
    "14": lambda: fit_mixture(mz.PairedComparison(), create_rankings(15)),
    "1,000,000": lambda: mz.Curves(np.ones((1, 1_000_001))),
    "2,000.": lambda: mz.BSplineBasis(2001),
    r"1e\+10": lambda: fit_mixture(mz.Poisson(), [0, 1e11]),
    "500,000,000": lambda: mz.sample(mz.Mixture(mz.Poisson(), 1), [0, 1], draws=10**9),
    "10,000,000": lambda: mz.lr_test(mz.fit(mz.Mixture(mz.Poisson(), 1), [0, 1], sample_weight=[1e9, 1e9])),
    "identifier": lambda: fit_mixture(
        None, pd.DataFrame({"who": [f"p{i}" for i in range(50)], "x": np.arange(50) / 7})
    ),
}


@pytest.mark.parametrize("limit", CALLS_BEYOND_LIMIT)
def test_error_names_the_limit(limit):
    with pytest.raises(mz.MixzooError, match=limit):
        CALLS_BEYOND_LIMIT[limit]()


def test_a_count_of_a_billion_is_a_weight(tmp_path):
    header = "# DATA TYPE: soc\n# NUMBER ALTERNATIVES: 3\n"
    (tmp_path / "votes.soc").write_text(f"{header}1000000000: 1,2,3\n3000000000: 3,2,1\n5: 2,1,3\n")
    result = fit_mixture(mz.ISR(), mz.read_preflib(tmp_path / "votes.soc"))
    assert result.memberships.shape == (3, 2)
    assert np.allclose(result.weights, [0.75, 0.25])
    assert mz.bootstrap(result, 5, random_state=0).table.se.max() < 1e-4
    mz.report(result, tmp_path / "report.html")
