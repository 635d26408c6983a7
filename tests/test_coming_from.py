"""The equivalents that docs/coming-from.md states."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.mixture import GaussianMixture

import mixzoo as mz


@pytest.mark.parametrize(("name", "covariance_type", "parameter_count"), [("E", "tied", 4), ("V", "full", 5)])
def test_univariate_mclust_names(name, covariance_type, parameter_count):
    data = mz.datasets.load_faithful()
    model, eruptions = mz.Mixture(mz.Gaussian(name), 2), data[["eruptions"]]
    expected = GaussianMixture(2, covariance_type=covariance_type, tol=1e-9, reg_covar=0, random_state=0)
    fit = mz.fit(model, eruptions, random_state=0)
    assert fit.n_params == parameter_count
    assert_allclose(fit.bic, expected.fit(eruptions).bic(eruptions), atol=0.01)
    with pytest.raises(mz.DataError, match=f"for one column.*{name * 3}"):
        mz.fit(model, data)


def test_mclustda_example_separates_multimodal_classes():
    page, namespace = (Path(__file__).parents[1] / "docs/coming-from.md").read_text("utf-8"), {}
    exec(re.search(r"## MclustDA.*?```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    X, y = namespace["X"], namespace["y"]
    assert namespace["classifier"].component_classes_.tolist() == [0, 0, 1, 1]
    assert namespace["classifier"].score(X, y) > 0.98
    assert mz.MixtureClassifier().fit(X, y).score(X, y) < 0.7


def test_isr_centers_are_not_counted_as_parameters():
    ranks = np.random.default_rng(0).random((40, 4)).argsort() + 1
    rankings = {"first": mz.Rankings.from_ranks(ranks), "second": mz.Rankings.from_ranks(ranks[::-1])}
    fit = mz.fit(mz.Mixture(mz.ISR(), 2), rankings, random_state=0)
    assert fit.n_params == 2 * 2 + 1  # a precision for each cluster and ranking, and one free weight
