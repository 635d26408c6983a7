"""The encoder and the parameter specifications of `MultinomialLogitWeights`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mixzoo.models.mixing_weights import MultinomialLogitWeights

COVARIATES = pd.DataFrame({"age": [20.0, 30, 45, 50, 61, 70], "town": list("abcabc")})
MODEL = MultinomialLogitWeights.from_frame(COVARIATES, np.ones(6))


def test_encoder_returns_intercept_and_standardized_terms():
    terms = pd.get_dummies(COVARIATES, prefix_sep="=", drop_first=True, dtype=float)
    assert MODEL.encoder.terms == list(terms)
    expected = np.c_[np.ones(6), (terms - terms.mean()) / terms.std(ddof=0)]
    assert_allclose(MODEL.encoder.encode(COVARIATES), expected)


@pytest.mark.parametrize("n_clusters", [1, 3])
def test_unconstrained_round_trip_preserves_log_density(n_clusters):
    rng = np.random.default_rng(0)
    params = {"coefficients": rng.normal(size=(1, n_clusters, 4)), "weights": rng.dirichlet(np.ones(n_clusters), 1)}
    reference = {name: values[0].copy() for name, values in params.items()}
    reference["coefficients"][:, 1:] = rng.normal(size=(n_clusters, 3))
    transform = MODEL.create_transform(reference)
    vector = transform.to_unconstrained(params)
    assert vector.shape[1] == MODEL.count_params(params) == 3 * (n_clusters - 1)
    prepared_data = MODEL.prepare_data(MODEL.encoder.encode(COVARIATES))
    actual, expected = (
        MODEL.create_e_step(prepared_data, values).compute_log_density(slice(6))
        for values in (transform.from_unconstrained(vector), params)
    )
    assert_allclose(actual, expected, atol=1e-12)
