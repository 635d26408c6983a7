"""The unconstrained parameterizations and the scores of Gaussian, subspace and curve models."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax
from scipy.stats import ortho_group

import mixzoo as mz
from mixzoo.models.capabilities import EStepResult, HasScore
from mixzoo.models.component import MStepOptions
from mixzoo.models.families.gaussian.constraints import from_cayley_coordinates, to_cayley_coordinates
from mixzoo.models.families.gaussian.covariance_types import COVARIANCE_TYPES
from mixzoo.models.families.gaussian.subspace.submodels import SUBMODELS

N_ROWS, N_CLUSTERS = 60, 3
LABELS = np.arange(N_ROWS) % N_CLUSTERS
GAUSSIAN_CASES = [(mz.Gaussian(name), 4) for name in COVARIANCE_TYPES] + [(mz.Gaussian(name), 1) for name in "EV"]
SUBSPACE_CASES = [(mz.HDDC(name, threshold=0.05), 6) for name in SUBMODELS] + [(mz.FunHDDC(mz.BSplineBasis(6)), 9)]
PSEUDO_DENSITY_CASE = mz.Funclust(mz.BSplineBasis(6), dimension=2), 9
SPARSE_CASES = [(mz.SparseCurves(mz.BSplineBasis(5), dimension), 9) for dimension in (1, 3)]
PROJECTED_CASE = mz.HDDC(dimension=2), 70


def run_e_step(model, rows, params, memberships=None):
    """The log-likelihood of each run at equal mixing weights, and the E step's result."""
    prepared_data, span = model.prepare_data(rows), slice(0, len(rows))
    e_step = model.create_e_step(prepared_data, params)
    log_density = e_step.compute_log_density(span)
    memberships = softmax(log_density, axis=1) if memberships is None else memberships
    e_step.accumulate_statistics(span, memberships)
    result = EStepResult(prepared_data, params, e_step.get_statistics(), memberships.sum(axis=2), memberships)
    return logsumexp(log_density, axis=1).sum(axis=1), result


def fit_model(family, n_columns):
    """The model, its encoded rows, its parameters after one M step, and the transform around them."""
    rng = np.random.default_rng(0)
    data = rng.normal(size=(N_ROWS, n_columns))
    for cluster in range(N_CLUSTERS):  # with cluster + 1 directions of large variance
        scores = rng.normal(size=(N_ROWS // N_CLUSTERS, cluster + 1))
        data[cluster == LABELS] += cluster + 4 * scores @ rng.normal(size=(cluster + 1, n_columns))
    data = mz.Curves(data) if family.data_kind == "curves" else data
    model = family.bind(data, np.ones(N_ROWS))
    rows = model.encoder.encode(data)
    params = {name: np.array([[value] * N_CLUSTERS]) for name, value in model.get_default_params().items()}
    result = run_e_step(model, rows, params, np.eye(N_CLUSTERS)[np.newaxis][..., LABELS].copy())[1]
    params = model.run_m_step(result.prepared_data, result.statistics, result.sizes, params, MStepOptions(True, 0))
    return model, rows, params, model.create_transform({name: values[0] for name, values in params.items()})


@pytest.mark.parametrize(
    ("family", "n_columns"),
    [*GAUSSIAN_CASES, *SUBSPACE_CASES, *SPARSE_CASES, PSEUDO_DENSITY_CASE, PROJECTED_CASE],
    ids=repr,
)
def test_transform_round_trips_and_has_one_entry_per_parameter(family, n_columns):
    model, rows, params, transform = fit_model(family, n_columns)
    vector = transform.to_unconstrained(params)
    restored = transform.from_unconstrained(vector)
    assert_allclose(run_e_step(model, rows, restored)[0], run_e_step(model, rows, params)[0], rtol=1e-10)
    n_params = model.count_params(params)
    assert vector.shape[1] < n_params if n_columns > N_ROWS else vector.shape[1] == n_params
    nearby = vector + np.random.default_rng(0).normal(0, 1e-3, (2, vector.shape[1]))
    assert_allclose(transform.to_unconstrained(transform.from_unconstrained(nearby)), nearby, atol=1e-8)


@pytest.mark.parametrize(("family", "n_columns"), [*GAUSSIAN_CASES, *SUBSPACE_CASES, PROJECTED_CASE], ids=repr)
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_score_matches_numerical_directional_derivative(family, n_columns, missing_fraction):
    model, rows, params, transform = fit_model(family, n_columns)
    rng, step = np.random.default_rng(1), 1e-6
    rows = np.where(rng.random(rows.shape) < missing_fraction, np.nan, rows)
    vector = transform.to_unconstrained(params)
    vector = vector + rng.normal(0, 0.01, vector.shape)
    score = model.compute_score(run_e_step(model, rows, transform.from_unconstrained(vector))[1])
    directions = rng.normal(size=(3, vector.shape[1]))
    forward, backward = (transform.from_unconstrained(vector + sign * step * directions) for sign in (1, -1))
    expected = run_e_step(model, rows, forward)[0] - run_e_step(model, rows, backward)[0]
    actual = sum((score[name] * (forward[name] - backward[name])).reshape(3, -1).sum(axis=1) for name in score)
    assert_allclose(actual, expected, rtol=1e-5)


def test_pseudo_density_has_no_score():
    assert not isinstance(fit_model(*PSEUDO_DENSITY_CASE)[0], HasScore)


@pytest.mark.parametrize("n_axes", [1, 3, 5])
def test_cayley_coordinates_represent_any_axes_up_to_sign(n_axes):
    matrices = np.r_[ortho_group.rvs(5, 20, random_state=0), [np.eye(5)[::-1], -np.eye(5)]]
    axes = matrices[..., :n_axes]
    restored = from_cayley_coordinates(to_cayley_coordinates(axes, np.eye(5)), np.eye(5), n_axes)
    assert_allclose(abs(np.vecdot(restored[..., :n_axes], axes, axis=1)), 1)
