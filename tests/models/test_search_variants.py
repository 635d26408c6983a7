"""DSO with a step limit or a precision trend, and ISR with a precision trend."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit, logsumexp

import mixzoo as mz
from mixzoo.models.families.ranking.completions import censor_ranks


def enumerate_searches(levels, mode, precisions):
    """The probability of each answer, over every search with one comparison for each of `precisions`."""
    if len(levels) == 1 or len(precisions) == 0:
        return Counter(dict.fromkeys(levels, 1 / len(levels)))
    result = Counter()
    for cut in range(len(levels)):
        parts = [part for part in (levels[:cut], levels[cut : cut + 1], levels[cut + 1 :]) if part]
        nearest = min(parts, key=lambda part: min(abs(level - mode) for level in part))
        for part in parts:
            weight = precisions[0] * (part == nearest) + (1 - precisions[0]) * len(part) / len(levels)
            for level, probability in enumerate_searches(part, mode, precisions[1:]).items():
                result[level] += weight * probability / len(levels)
    return result


def enumerate_sorts(center, precision, trend, arrival_orders):
    """The probability of each ordering, over every outcome of every comparison."""
    result = Counter()
    for arrivals in arrival_orders:
        lists = {arrivals[:1]: 1 / len(arrival_orders)}
        for size, item in enumerate(arrivals[1:], 1):
            accuracy, extended = expit(logit(precision) + trend * (size - len(center) / 2)), {}
            for ordering, mass in lists.items():
                for index, other in enumerate(ordering):
                    stops = accuracy if center.index(item) < center.index(other) else 1 - accuracy
                    extended[(*ordering[:index], item, *ordering[index:])] = mass * stops
                    mass = mass * (1 - stops)
                extended[(*ordering, item)] = mass
            lists = extended
        result.update(lists)
    return result


def declare_dso(n_levels=6, mode=0, precision=0.7, trend=-1.0):
    family = mz.DSO(range(n_levels), precision_trend=True)
    return mz.Mixture(family, 1).with_params(mode=[[mode]], precision=precision, trend=trend)


def declare_isr(center=(2, 0, 3, 1, 4), precision=0.8, trend=-0.5):
    return mz.Mixture(mz.ISR(precision_trend=True), 1).with_params(
        center=[list(center)], precision=precision, trend=trend, items=range(len(center))
    )


def fit_family(family, data, n_clusters=1):
    return mz.fit(mz.Mixture(family, n_clusters), data, random_state=0)


@pytest.mark.parametrize("n_levels", [2, 3, 5, 7])
@pytest.mark.parametrize("max_steps", [None, 1, 2, 4])
def test_dso_matches_enumeration(n_levels, max_steps):
    rng, has_trend = np.random.default_rng(n_levels), max_steps != 1
    precisions, trends = rng.permutation([0, 1, *rng.random(n_levels - 2)]), rng.uniform(-3, 3, n_levels) * has_trend
    distribution = mz.Mixture(mz.DSO(range(n_levels), max_steps, has_trend), n_levels).with_params(
        mode=np.c_[:n_levels], precision=precisions, trend=trends if has_trend else None
    )
    for mode, actual in enumerate(distribution.params["probability"].to_numpy()[:, 0]):
        steps = expit(logit(precisions[mode]) + trends[mode] * np.arange(max_steps or n_levels))
        expected = enumerate_searches(tuple(range(n_levels)), mode, steps)
        np.testing.assert_allclose(actual, [expected[level] for level in range(n_levels)], rtol=1e-10, atol=1e-15)


@pytest.mark.parametrize("precision", [0.8, 0.3])
@pytest.mark.parametrize("has_presentation", [False, True])
@pytest.mark.parametrize(
    "shape",
    [(1, 2, 3, 4, 5), (1, 2, 0, 0, 0), (1, 1, 3, 4, 4), (1, 2, 2, 4, 4), (1, 0, 3, 0, 0), (1, 2, 3, -1, -1)],
)
def test_isr_matches_enumeration(shape, has_presentation, precision):
    center, arrivals, orderings = (2, 0, 3, 1, 4), (3, 1, 4, 0, 2), list(itertools.permutations(range(5)))
    masses = enumerate_sorts(center, precision, -0.7, [arrivals] if has_presentation else orderings)
    codes, expected = np.array(sorted(set(itertools.permutations(shape))), np.int16), []
    for row in codes:
        is_completion = (censor_ranks(np.argsort(orderings) + 1, np.tile(row, (120, 1))) == row).all(axis=1)
        expected.append(sum(masses[ordering] for ordering in itertools.compress(orderings, is_completion)))
    for rows in (slice(None), slice(1), slice(-1, None)):  # many rows use the table, and one the subset recursion
        presentation = np.tile(np.argsort(arrivals).astype(np.int16), (len(codes), 1))[rows]
        data = mz.Rankings(codes[rows], tuple(range(5)), presentation=presentation if has_presentation else None)
        np.testing.assert_allclose(np.exp(declare_isr(center, precision, -0.7).logp(data)), expected[rows], rtol=1e-10)


@pytest.mark.parametrize("shape", [(1, 2, 3, 4, 4, 0, 0, 0, 0), range(1, 10)])
def test_isr_with_zero_trend_equals_plain_on_nine_items(shape):
    plain = mz.Mixture(mz.ISR(), 1).with_params(center=[list(range(9))], precision=0.8)
    codes = censor_ranks(plain.simulate(4, 0).codes, np.tile(np.array(shape, np.int16), (4, 1)))
    data = mz.Rankings(codes, tuple(range(9)))
    np.testing.assert_allclose(declare_isr(range(9), 0.8, 0).logp(data), plain.logp(data), rtol=1e-10)


@pytest.mark.parametrize("trend", [-0.8, 0.6])
def test_trends_are_recovered_within_their_standard_errors(trend):
    for family, truth, name in [
        (mz.DSO(range(7), precision_trend=True), declare_dso(7, 2, 0.6, trend), "mode"),
        (mz.ISR(precision_trend=True), declare_isr(trend=trend), "center"),
    ]:
        fit = fit_family(family, truth.simulate(50_000, 1))
        assert (fit.params[name].to_numpy() == truth.params[name].to_numpy()).all()
        standard_error = mz.compute_standard_errors(fit).table.loc["trend", "se"].item()
        assert abs(fit.params["trend"].item() - trend) < 3 * standard_error < 0.4


def test_fit_is_at_least_as_good_as_a_grid_search():
    rng, family = np.random.default_rng(0), mz.DSO(range(5), precision_trend=True)
    grid = np.array(list(itertools.product(range(5), np.linspace(0.01, 0.99, 14), np.linspace(-5, 5, 14))))
    table = mz.Mixture(family, len(grid)).with_params(mode=grid[:, :1], precision=grid[:, 1], trend=grid[:, 2])
    log_probabilities = np.log(table.params["probability"].to_numpy()[:, 0])
    for counts in rng.multinomial(200, rng.dirichlet(np.ones(5), 20)):
        fit = fit_family(family, pd.DataFrame({"a": np.arange(5).repeat(counts)}))
        assert fit.loglik >= (log_probabilities @ counts).max() - 1e-6


@pytest.mark.slow
def test_lr_test_detects_a_trend_and_only_then():
    for plain, larger, declare in [
        (mz.DSO(range(6)), mz.DSO(range(6), precision_trend=True), declare_dso),
        (mz.ISR(), mz.ISR(precision_trend=True), declare_isr),
    ]:
        for trend in (-1.0, 0.0):
            data = declare(trend=trend).simulate(5000, 0)
            null, alternative = fit_family(plain, data), fit_family(larger, data)
            test = mz.lr_test(null, 39, alternative=alternative, random_state=0)
            assert test.statistic == pytest.approx(2 * (alternative.loglik - null.loglik), abs=0.01)
            assert (test.p_value < 0.05) == (trend != 0)
            assert "precision_trend=True" in str(test.summary())


def test_lr_test_rejects_an_alternative_that_does_not_contain_the_fit():
    data, trend = declare_dso().simulate(100, 0), mz.DSO(range(6), precision_trend=True)
    fit = fit_family(mz.DSO(range(6)), data)
    for alternative, message in [
        (fit_family(mz.DSO(range(6), max_steps=2), data), "does not contain"),
        (fit_family(trend, data[:50]), "same data"),
        (fit_family(trend, data, 2), "number of clusters"),
        (trend, "result of mz.fit"),
    ]:
        with pytest.raises(mz.MixzooError, match=message):
            mz.lr_test(fit, alternative=alternative)


def test_unidentified_trends_are_reported():
    data = pd.DataFrame({"short": np.arange(60) ** 2 % 7 % 3, "long": np.arange(60) ** 2 % 11 % 5})
    fit = fit_family(mz.DSO({"short": range(3), "long": range(5)}, precision_trend=True), data)
    assert fit.n_params == 3
    assert fit.params["trend"].sel(column="short").item() == 0
    assert "not identified" in str(fit.summary())
    with pytest.raises(mz.MixzooError, match="not identified"):
        fit_family(mz.DSO(precision_trend=True), data[["short"]])
    with pytest.raises(mz.MixzooError, match="not identified"):
        declare_isr((0, 1))
    with pytest.raises(mz.MixzooError, match="One step"):
        mz.DSO(max_steps=1, precision_trend=True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dso", "isr"])
def test_posterior_matches_quadrature(kind):
    """One cluster, so that the posterior of the mode or center, the precision and the trend can be integrated."""
    unit, trends = (axis.ravel() for axis in np.meshgrid((np.arange(30) + 0.5) / 30, np.linspace(-4, 4, 31)))
    if kind == "dso":
        family, data = mz.DSO(range(4), precision_trend=True), pd.DataFrame({"a": [0, 1, 1, 1, 2, 2, 2, 2, 3, 1]})
        steps = [expit(logit(unit) + trends * step) for step in range(3)]
        tables = [enumerate_searches((0, 1, 2, 3), mode, steps) for mode in range(4)]
        outcomes, discrete_values, name, precisions = data["a"], np.c_[1:5], "mode", unit
    else:
        outcomes, centers = [(0, 1, 2)] * 4 + [(1, 0, 2)] * 3 + [(0, 2, 1)], list(itertools.permutations(range(3)))
        family, data = mz.ISR(precision_trend=True), mz.Rankings.from_orderings(outcomes, range(3))
        precisions, discrete_values, name = (1 + unit) / 2, np.argsort(centers) + 1, "center_rank"
        tables = [enumerate_sorts(center, precisions, trends, centers) for center in centers]
    log_posterior = np.array([sum(np.log(table[x]) for x in outcomes) for table in tables]) + stats.norm.logpdf(trends)
    masses = np.exp(log_posterior - logsumexp(log_posterior))
    draws = mz.sample(mz.Mixture(family, 1), data, draws=500, random_state=0).posterior
    assert draws["trend"].mean() == pytest.approx((masses * trends).sum(), abs=0.08)
    assert draws["precision"].mean() == pytest.approx((masses * precisions).sum(), abs=0.02)
    values = draws[name].to_numpy().reshape(-1, 1, discrete_values.shape[1])
    np.testing.assert_allclose((values == discrete_values).all(axis=2).mean(axis=0), masses.sum(axis=1), atol=0.04)
