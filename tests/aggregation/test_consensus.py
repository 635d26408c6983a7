"""Consensus rules against brute-force implementations of their formulas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import softmax

from mixzoo import MixzooError
from mixzoo.aggregation.consensus.consensus import Consensus
from mixzoo.aggregation.consensus.neighbors import Projection
from mixzoo.aggregation.consensus.rule import Rule
from mixzoo.core.serialization import read_archive, write_archive

KERNELS = {
    "gaussian": lambda u: np.exp(-(u**2) / 2),
    "uniform": lambda u: 1.0 * (u <= 1),
    "triangular": lambda u: (1 - u) * (u <= 1),
    "epanechnikov": lambda u: (1 - u**2) * (u <= 1),
    "biweight": lambda u: (1 - u**2) ** 2 * (u <= 1),
    "triweight": lambda u: (1 - u**2) ** 3 * (u <= 1),
}
RULES = ["auto", "cobra", "kernel", "mixcobra"]


def simulate_regression(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 2))
    means = 3 * x[:, 0] + x[:, 1]
    return means[:, None] + rng.normal(size=(n, 3)) * [0.3, 0.5, 0.7], means + rng.normal(size=n), x


def simulate_classification(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 3))
    probabilities = softmax(2 * x[:, None] + rng.normal(size=(n, 4, 3)), axis=2)
    return probabilities, (2 * x + rng.gumbel(size=(n, 3))).argmax(axis=1), x[:, :2]


def fit_consensus(predictions, y, x=None, weights=None, **options):
    weights = np.ones(len(y)) if weights is None else weights
    return Consensus.fit(predictions, y, x, weights, Rule(**options), np.random.default_rng(0))


def predict_distribution(consensus, predictions, x=None):
    return consensus.predict_distribution(predictions, x, pd.RangeIndex(len(predictions)))


def compute_reference_weights(rule, test, test_x, train, train_x):
    """The unnormalized weights (test row, training row)."""
    if train.ndim == 3:
        mismatches = (test.argmax(2)[:, None] != train.argmax(2)).sum(2)
        matches, distances, squares = train.shape[1] - mismatches, mismatches, mismatches
    else:
        matches = (abs(test[:, None] - train) < rule.bandwidth).sum(2)
        squares = ((test[:, None] - train) ** 2).sum(2)
        distances = np.sqrt(squares)
    if rule.rule == "cobra":
        return 1.0 * (matches >= (rule.agree or train.shape[1]))
    if rule.rule == "kernel":
        return KERNELS[rule.kernel](distances / rule.bandwidth)
    input_squares = ((test_x[:, None] - train_x) ** 2).sum(2)
    return KERNELS[rule.kernel](np.sqrt(input_squares / rule.input_bandwidth**2 + squares / rule.bandwidth**2))


@pytest.mark.parametrize("simulate", [simulate_regression, simulate_classification])
@pytest.mark.parametrize(
    "options",
    [{"rule": "cobra", "agree": agree} for agree in (None, 1, 2, 3)]
    + [{"rule": "kernel", "kernel": kernel} for kernel in KERNELS]
    + [{"rule": "mixcobra", "kernel": kernel, "input_bandwidth": 0.9} for kernel in KERNELS],
    ids=str,
)
def test_published_rules_match_their_formulas(simulate, options):
    (train, y, x), (test, _, test_x) = simulate(700), simulate(300, 1)
    weights = np.random.default_rng(2).integers(1, 4, len(y))
    bandwidth = 0.6 if simulate is simulate_regression else None if options["rule"] == "cobra" else 2.0
    consensus = fit_consensus(train, y, x, weights, bandwidth=bandwidth, **options)
    expected = compute_reference_weights(consensus.rule, test, test_x, train, x) * weights
    has_neighbors = expected.any(axis=1)
    assert has_neighbors.mean() > 0.6
    expected = expected[has_neighbors] / expected[has_neighbors].sum(axis=1, keepdims=True)
    targets = y if simulate is simulate_regression else np.eye(3)[y]
    assert_allclose(consensus.predict(test, test_x)[has_neighbors], expected @ targets, rtol=0, atol=1e-10)
    if simulate is simulate_regression:
        quantiles = [np.quantile(y, 0.31415, weights=row, method="inverted_cdf") for row in expected]
        assert_allclose(predict_distribution(consensus, test, test_x).quantile(0.31415)[has_neighbors], quantiles)


def test_cobra_excludes_rows_at_exactly_the_bandwidth():
    consensus = fit_consensus(np.array([[0.0], [3], [4]]), np.array([1.0, 2, 9]), rule="cobra", bandwidth=3)
    assert consensus.predict(np.array([[1.0]]), None) == [1.5]


def test_tuned_bandwidth_minimizes_leave_one_out_error():
    train, y, x = simulate_regression(300)

    def compute_loo_error(bandwidth):
        weights = compute_reference_weights(Rule("kernel", bandwidth=bandwidth), train, x, train, x) * (
            1 - np.eye(len(y))
        )
        return np.sqrt(np.mean((weights @ y / weights.sum(axis=1) - y) ** 2))

    consensus = fit_consensus(train, y, rule="kernel")
    assert consensus.error == pytest.approx(compute_loo_error(consensus.bandwidth), abs=1e-10)
    assert consensus.error < 1.002 * min(map(compute_loo_error, np.geomspace(0.15, 5, 40)))


def test_stacking_weights_match_constrained_least_squares():
    train, y, _ = simulate_regression(400)
    train = np.c_[train, 5 - train[:, 0]]
    best = minimize(
        lambda weights: np.mean((train @ weights - y) ** 2),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-13,
    )
    assert_allclose(fit_consensus(train, y).stacking_weights, best.x, atol=1e-4)


def test_stacking_extrapolates_and_corrects_nonlinear_bias():
    x = np.random.default_rng(0).uniform(-3, 3, 1500)
    y = x + np.sin(3 * x) + np.random.default_rng(1).normal(0, 0.3, len(x))
    consensus, grid = fit_consensus(np.c_[x, x + 0.1], y), np.linspace(-2.8, 2.8, 50)
    assert abs(consensus.predict(np.c_[grid, grid + 0.1], None) - grid - np.sin(3 * grid)).max() < 0.25
    assert consensus.predict(np.array([[100, 100.1]]), None) == pytest.approx(100, abs=2)


@pytest.mark.parametrize("shape", [(17, 1), (65, 1), (300, 1), (300, 3)])
def test_find_neighbors_matches_brute_force(shape):
    rng = np.random.default_rng(0)
    projection = Projection.fit(rng.normal(size=shape), np.eye(shape[1]), rng)
    distances = np.linalg.norm(projection.points[:, None] - projection.points, axis=2)
    assert (projection.find_neighbors(np.arange(shape[0])) == distances.argsort()[:, 1:65]).all()


def test_stacking_is_robust_to_a_candidate_with_outliers():
    (train, y, x), (test, test_y, test_x) = simulate_regression(500), simulate_regression(2000, 1)
    train[::50, 2], test[::50, 2] = 1e9, -1e10
    assert np.std(fit_consensus(train, y, x).predict(test, test_x) - test_y) < 1.02 * np.std(test[:, 0] - test_y)


@pytest.mark.parametrize("noise", ["normal", "counts", "heteroscedastic", "lognormal"])
@pytest.mark.parametrize("n", [1500, 8000])
def test_intervals_have_nominal_coverage(noise, n):
    rng = np.random.default_rng(0)
    means = rng.uniform(1, 10, n + 4000)
    y = {
        "normal": rng.normal(means),
        "counts": rng.poisson(means).astype(float),
        "heteroscedastic": rng.normal(means, means),
        "lognormal": means + rng.lognormal(0, 1.5, len(means)),
    }[noise]
    predictions = means[:, None] + rng.normal(0, 0.2, (len(y), 3))
    predictive = predict_distribution(fit_consensus(predictions[:n], y[:n]), predictions[n:])
    low, high = predictive.interval().T
    is_covered = (low <= y[n:]) & (y[n:] <= high)
    assert 0.87 < is_covered.mean() < 0.93
    assert 0.84 < is_covered[means[n:] > 7].mean() < 0.96
    assert_allclose(predictive.atoms(slice(50)).mean, predictive.mean[:50])


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("shift", "factor"), [(1000, 1), (0, 0.001)])
def test_predictions_are_affine_equivariant(rule, shift, factor):
    (train, y, x), (test, _, test_x) = simulate_regression(200), simulate_regression(50, 1)
    y = y + 2 * np.sin(y)
    expected = predict_distribution(fit_consensus(train, y, x, rule=rule), test, test_x).to_frame()
    transformed = predict_distribution(
        fit_consensus(train * factor + shift, y * factor + shift, x, rule=rule), test * factor + shift, test_x
    ).to_frame()
    assert_allclose((transformed - shift) / factor, expected, atol=1e-6)


@pytest.mark.parametrize("options", [{"rule": "cobra"}, {"rule": "kernel"}, {"rule": "kernel", "kernel": "biweight"}])
def test_isolated_query_uses_nearest_rows_independently_of_batch(options):
    train, y, _ = simulate_regression(800)
    consensus, test = fit_consensus(train, y, bandwidth=0.1, **options), np.r_[[[500.0, 500, 500]], train[:40]]
    single_prediction = consensus.predict(test[:1], None)
    assert np.quantile(y, 0.95) < single_prediction[0] <= y.max()
    assert_allclose(consensus.predict(test, None)[:1], single_prediction)


def test_compact_kernel_preserves_zero_responses():
    y = np.repeat([0.0, 10], 50)
    train = y[:, None] + np.random.default_rng(0).normal(0, 0.2, (100, 2))
    assert_allclose(
        fit_consensus(train, y, rule="kernel", kernel="epanechnikov", bandwidth=1).predict(train, None), y, atol=1e-12
    )


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("value", [0.0, 0.1])
def test_constant_response_is_predicted_exactly(rule, value):
    train = np.full((40, 2), value)
    consensus = fit_consensus(train, np.full(40, 0.1), train, rule=rule)
    assert_allclose(predict_distribution(consensus, train, train).to_frame(), 0.1, atol=1e-6)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("simulate", [simulate_regression, simulate_classification])
def test_archive_round_trip_preserves_predictions(rule, simulate, tmp_path):
    train, y, x = simulate(150)
    write_archive(consensus := fit_consensus(train, y, x, rule=rule), tmp_path / "consensus.nc")
    assert (
        predict_distribution(read_archive(tmp_path / "consensus.nc"), train, x)
        .to_frame()
        .equals(predict_distribution(consensus, train, x).to_frame())
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rule": "best"}, "rule must be"),
        ({"rule": "kernel", "bandwidth": 0}, "positive number"),
        ({"bandwidth": 1}, "no effect"),
        ({"rule": "cobra", "agree": 4}, "only 3 candidates"),
        ({"rule": "mixcobra"}, "inputs"),
    ],
)
def test_fit_rejects_invalid_options(options, message):
    with pytest.raises(MixzooError, match=message):
        fit_consensus(*simulate_regression(20)[:2], **options)


def test_corrected_probabilities_have_a_positive_lower_bound():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    y, underconfident = (x + rng.normal(0, 0.2, 400) > 0).astype(int), 1 / (1 + np.exp(-x / 2))
    predictions = np.c_[1 - underconfident, underconfident][:, np.newaxis]
    probabilities = Consensus.fit(predictions, y, None, np.ones(400), Rule(), rng).predict(predictions, None)
    assert 0.5 / 402 < probabilities.min() <= 1 / 402
