import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import mixzoo as mz

GROWTH = mz.datasets.load_growth()
HEIGHTS, IS_BOY = GROWTH.values[..., 0], GROWTH.index.str.startswith("boy")


@parametrize_with_checks([mz.FPCATransformer()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_scores_are_those_of_pca_in_an_orthonormal_basis():
    basis, times = mz.FourierBasis(5, domain=(0, 1)), np.linspace(0, 1, 30)
    coefficients = np.random.default_rng(0).normal(size=(40, 5)) * [1, 5, 3, 2, 0.5]
    values, reference = coefficients @ basis.evaluate(times).T, PCA(3).fit(coefficients)
    transformer = mz.FPCATransformer(3, basis=basis, grid=times)
    scores = transformer.fit_transform(values)
    assert_allclose(abs(scores), abs(reference.transform(coefficients)), atol=1e-9)
    assert_allclose(transformer.explained_variance_ratio_, reference.explained_variance_ratio_)
    expected = reference.inverse_transform(reference.transform(coefficients)) @ basis.evaluate(times).T
    assert_allclose(transformer.inverse_transform(scores), expected, atol=1e-9)


def test_inverse_transform_has_the_form_of_the_training_data():
    transformer = mz.FPCATransformer(grid=GROWTH.times[::-1])
    for values in (HEIGHTS[:, ::-1], np.dstack([HEIGHTS, HEIGHTS[::-1] * 2])[:, ::-1]):
        assert_allclose(transformer.inverse_transform(transformer.fit_transform(values)), values, rtol=0.04)
    restored = transformer.inverse_transform(transformer.fit_transform(GROWTH))
    assert restored.channels == GROWTH.channels
    assert_allclose(restored.values, GROWTH.values, rtol=0.04)


@pytest.mark.parametrize("X", [GROWTH, HEIGHTS, pd.DataFrame(HEIGHTS).mask(np.eye(93, 31, dtype=bool))], ids=type)
def test_grid_search_over_a_pipeline(X):
    pipeline = make_pipeline(mz.FPCATransformer(grid=GROWTH.times), LogisticRegression())
    search = GridSearchCV(pipeline, {"fpcatransformer__n_components": [1, 3]}, cv=3, error_score="raise").fit(X, IS_BOY)
    assert search.best_params_ == {"fpcatransformer__n_components": 3}
    assert search.best_score_ > 0.9


def test_pandas_output_has_feature_names():
    frame = pd.DataFrame(HEIGHTS, GROWTH.index)
    scores = mz.FPCATransformer(2).set_output(transform="pandas").fit_transform(frame)
    assert list(scores) == ["fpcatransformer0", "fpcatransformer1"]
    assert scores.index.equals(GROWTH.index)


def test_mismatched_input_is_rejected():
    transformer = mz.FPCATransformer(2).fit(GROWTH)
    with pytest.raises(mz.DataError, match="fitted to Curves"):
        transformer.transform(HEIGHTS)
    with pytest.raises(mz.DataError, match="3 columns, but the fit has 2"):
        transformer.inverse_transform(np.zeros((1, 3)))
