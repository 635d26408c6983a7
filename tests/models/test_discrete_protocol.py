"""Encoders, unconstrained vectors and scores of the exponential and ordinal families."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import mixzoo as mz
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.component import MStepOptions
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.solvers.scalar_newton import take_newton_step

ROW_COUNT = 150
MIXING_WEIGHTS = np.array([0.6, 0.4])
LEVEL_COUNTS = {"a": 2, "b": 3, "c": 6, "d": 4, "e": 6}
LEVELS = {name: list(range(count)) for name, count in LEVEL_COUNTS.items()}


class InverseGaussian(mz.ExponentialFamily):
    """A user's family with two statistics and no analytic derivatives."""

    support = mz.Support(low=0, closed=False)

    def statistics(self, x):
        return [x, 1 / x]

    def natural(self, mean, inverse_mean):
        shape = 1 / (inverse_mean - 1 / mean)
        return [-shape / (2 * mean**2), -shape / 2]

    def log_partition(self, first, second):
        return -2 * np.sqrt(first * second) - np.log(-2 * second) / 2

    def log_base(self, x, size):
        return -np.log(2 * np.pi * x**3) / 2

    def parameters(self, mean, inverse_mean):
        return {"mean": mean, "shape": 1 / (inverse_mean - 1 / mean)}

    def sample(self, rng, size, mean, inverse_mean):
        return rng.wald(mean, 1 / (inverse_mean - 1 / mean))


def sample_counts(rng):
    return rng.negative_binomial(2, 0.3, (ROW_COUNT, 3))


def sample_amounts(rng):
    return rng.gamma(3, 2, (ROW_COUNT, 3))


def sample_responses(rng):
    return {name: rng.binomial(count - 1, rng.beta(6, 4, ROW_COUNT)) for name, count in LEVEL_COUNTS.items()}


# The last entry is the number of free parameters of two clusters, without the mixing weights.
CASES = {
    "Poisson": (mz.Poisson(), sample_counts, 6),
    "Poisson with exposure": (mz.Poisson("size"), sample_counts, 6),
    "Binomial": (mz.Binomial(60), sample_counts, 6),
    "Geometric": (mz.Geometric(), sample_counts, 6),
    "NegativeBinomial": (mz.NegativeBinomial(), sample_counts, 12),
    "NegativeBinomial with fixed shape": (mz.NegativeBinomial(3), sample_counts, 6),
    "Multinomial": (mz.Multinomial(), sample_counts, 4),
    "Exponential": (mz.Exponential(), sample_amounts, 6),
    "Gamma": (mz.Gamma(), sample_amounts, 12),
    "InverseGaussian": (InverseGaussian(), sample_amounts, 12),
    "Categorical": (mz.Categorical(LEVELS), sample_responses, 32),
    "UnimodalMultinomial": (mz.UnimodalMultinomial(LEVELS), sample_responses, 32),
    "DSO": (mz.DSO(LEVELS), sample_responses, 10),
    "CUB": (mz.CUB(LEVELS), sample_responses, 18),
    "CUB with shelter": (mz.CUB(LEVELS, shelter=0), sample_responses, 24),
    "LatentGaussian": (mz.LatentGaussian(LEVELS), sample_responses, 25),
}


def create_problem(name):
    """The model, its prepared data with missing values, and the parameters of an M step on random memberships."""
    family, sample_data, _ = CASES[name]
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(sample_data(rng)).astype(float)
    frame = frame.mask(rng.random(frame.shape) < 0.1)
    frame = frame.assign(**{column: rng.uniform(1, 3, ROW_COUNT) for column in family.extra_columns})
    model = family.bind(frame, np.ones(ROW_COUNT))
    prepared_data = model.prepare_data(model.encoder.encode(frame))
    params = {key: np.stack([value, value])[np.newaxis] for key, value in model.get_default_params().items()}
    memberships = np.ascontiguousarray(rng.dirichlet([0.3, 0.3], ROW_COUNT).T[np.newaxis])
    e_step = run_e_step(model, prepared_data, params, memberships)
    params = model.run_m_step(prepared_data, e_step.statistics, e_step.sizes, params, MStepOptions(True, 1))
    return model, prepared_data, params


def run_e_step(model, prepared_data, params, memberships):
    e_step = model.create_e_step(prepared_data, params)
    e_step.accumulate_statistics(slice(0, ROW_COUNT), memberships)
    return EStepResult(prepared_data, params, e_step.get_statistics(), memberships.sum(axis=2), memberships)


def compute_log_joint(model, prepared_data, params):
    log_density = model.create_e_step(prepared_data, params).compute_log_density(slice(0, ROW_COUNT))
    return log_density + np.log(MIXING_WEIGHTS)[:, np.newaxis]


@pytest.mark.parametrize("name", CASES)
def test_transform_round_trip_preserves_log_density(name):
    model, prepared_data, params = create_problem(name)
    transform = model.create_transform({key: value[0] for key, value in params.items()})
    vector = transform.to_unconstrained(params)
    assert vector.shape == (1, model.count_params(params)) == (1, CASES[name][2])
    assert_allclose(
        compute_log_joint(model, prepared_data, transform.from_unconstrained(vector)),
        compute_log_joint(model, prepared_data, params),
        atol=1e-8,
    )


@pytest.mark.parametrize("name", CASES)
def test_score_matches_numerical_derivative(name):
    model, prepared_data, fitted = create_problem(name)
    transform = model.create_transform({key: value[0] for key, value in fitted.items()})
    vector = transform.to_unconstrained(fitted)
    if name != "InverseGaussian":  # its coordinates are only local; the others move off the optimum and any boundary
        vector = vector.clip(-3, 3) + np.random.default_rng(1).normal(0, 0.2, vector.shape)
    params = transform.from_unconstrained(vector)
    assert_allclose(transform.to_unconstrained(params), vector, atol=1e-10)
    memberships = softmax(compute_log_joint(model, prepared_data, params), axis=1)
    score = model.compute_score(run_e_step(model, prepared_data, params, memberships))

    steps = 1e-6 * np.eye(vector.size)
    upper, lower = transform.from_unconstrained(vector + steps), transform.from_unconstrained(vector - steps)
    upper_loglik, lower_loglik = (
        logsumexp(compute_log_joint(model, prepared_data, point), axis=1).sum(axis=1) for point in (upper, lower)
    )
    expected = (upper_loglik - lower_loglik) / 2e-6
    actual = sum((score[key] * (upper[key] - lower[key])).reshape(vector.size, -1).sum(axis=1) for key in score) / 2e-6
    assert abs(expected).max() > 0.1
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("family", "data_kind"),
    [
        (mz.Categorical(), DataKind.CATEGORICAL),
        (mz.UnimodalMultinomial(), DataKind.ORDINAL),
        (mz.DSO(), DataKind.ORDINAL),
    ],
)
def test_level_encoder_round_trip_preserves_levels_and_missing_values(family, data_kind):
    is_ordered = data_kind == DataKind.ORDINAL
    frame = pd.DataFrame({"x": pd.Categorical(["high", None, "low"], ["low", "mid", "high"], is_ordered)})
    encoder = family.bind(frame, np.ones(3)).encoder
    assert encoder.data_kind == data_kind
    assert encoder.encode(frame).tolist() == [[2], [-1], [0]]
    pd.testing.assert_frame_equal(encoder.decode(encoder.encode(frame)), frame)


def test_unknown_level_warns_unless_levels_are_declared():
    training, new = pd.DataFrame({"x": ["a", "b"]}), pd.DataFrame({"x": ["z"]}, index=["r"])
    with pytest.warns(mz.DataWarning) as record:
        assert mz.Categorical().bind(training, np.ones(2)).encoder.encode(new).tolist() == [[-1]]
    warning = record[0].message
    assert (warning.column, warning.row, warning.value) == ("x", "r", "z")
    with pytest.raises(mz.DataError, match="not one of the levels"):
        mz.Categorical(["a", "b"]).bind(training, np.ones(2)).encoder.encode(new)


@pytest.mark.parametrize(
    ("value", "derivative", "expected"),
    [(1.0, -2.0, 1.5), (9.0, -1.0, 3.0), (-9.0, -1.0, 0.0), (1.0, 2.0, 3.0), (-1.0, 0.0, 0.0)],
)
def test_newton_step_stays_within_bounds_and_moves_towards_root(value, derivative, expected):
    assert take_newton_step(1.0, value, derivative, 0.0, 3.0) == expected
