"""CUB, LatentGaussian and UnimodalMultinomial, against SciPy's distributions and optimizers."""

import itertools

import numpy as np
import pandas as pd
import pytest
from cases import CASES
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import mixzoo as mz
from mixzoo.models.component import MStepOptions

ALTERNATIVES = [mz.CUB, mz.LatentGaussian, mz.UnimodalMultinomial]


def compute_cub(m, feeling, uncertainty, shelter=0.0, shelter_code=0):
    x = np.arange(m)
    binomial = special.comb(m - 1, x) * feeling**x * (1 - feeling) ** (m - 1 - x)
    return (1 - shelter) * ((1 - uncertainty) * binomial + uncertainty / m) + shelter * (x == shelter_code)


def compute_probit(mean, sd, thresholds):
    return np.diff(special.ndtr((np.r_[-np.inf, thresholds, np.inf] - np.c_[mean]) / np.c_[sd]))


def compute_loglik(counts, probabilities):
    return (counts * np.log(np.maximum(probabilities, 1e-300))).sum(axis=-1)


def fit_probabilities(family, counts, search_level=1):
    """The probabilities after one M step from the default parameters, for `counts` (cluster, level)."""
    model = family.bind(pd.DataFrame({"x": [0]}), np.ones(1))
    start = {name: np.tile(value, (1, len(counts), 1)) for name, value in model.get_default_params().items()}
    params = model.run_m_step(None, counts[None], counts.sum(axis=1)[None], start, MStepOptions(True, search_level))
    assert all(np.isfinite(values).all() for values in params.values())
    return model.compute_probabilities(params)[0]


def sample_counts(m, n_cases, seed=0):
    """Irregular counts (case, level), often multimodal, with empty levels in half of the cases."""
    rng = np.random.default_rng(seed)
    proportions = [rng.dirichlet(np.full(m, rng.choice([0.1, 1, 10]))) for _ in range(n_cases)]
    return np.array([rng.multinomial(40, p) if i % 2 else 40 * p for i, p in enumerate(proportions)])


@pytest.mark.parametrize("m", [2, 3, 7, 30])
def test_declared_distributions_match_scipy(m):
    x, levels = np.arange(m), list(range(m))
    model = mz.Mixture(mz.CUB(levels, shelter=1), 2).with_params(
        [0.3, 0.7], feeling=[0.2, 1], uncertainty=[0.1, 0.5], shelter=[0.25, 0]
    )
    first = 0.75 * (0.9 * stats.binom.pmf(x, m - 1, 0.2) + 0.1 / m) + 0.25 * (x == 1)
    assert_allclose(np.exp(model.logp(x)), 0.3 * first + 0.7 * (0.5 * (x == m - 1) + 0.5 / m))
    thresholds = np.sqrt(x[1:])
    model = mz.Mixture(mz.LatentGaussian(levels), 1).with_params(mean=[-3], sd=[0.4], threshold=thresholds)
    assert_allclose(
        model.logp(x), np.log(-np.diff(stats.norm.sf(np.r_[-np.inf, thresholds, np.inf], -3, 0.4))), atol=1e-12
    )
    binomial = stats.binom.pmf(x, m - 1, 0.4)
    model = mz.Mixture(mz.UnimodalMultinomial(levels), 1).with_params(probability=[binomial])
    assert_allclose(np.exp(model.logp(x)), binomial)


@pytest.mark.parametrize(
    ("m", "shelter_code"), [(2, None), (3, None), (6, None), (30, None), (3, 1), (4, 0), (7, 3), (30, 29)]
)
def test_cub_m_step_finds_global_maximum(m, shelter_code):
    counts, size = sample_counts(m, 16), 2 + (shelter_code is not None)
    axes = [np.linspace(0, 1, 101), np.linspace(0, 0.98, 15), np.linspace(0, 0.9, 10)][:size]
    grid = np.array(list(itertools.product(*axes)))
    table = compute_cub(m, *grid.T[..., None], shelter_code=shelter_code)
    logliks = compute_loglik(counts, fit_probabilities(mz.CUB(range(m), shelter_code), counts))
    for row, value in zip(counts, logliks, strict=True):
        start = grid[compute_loglik(row, table).argmax()]
        best = optimize.minimize(
            lambda p, row=row: -compute_loglik(row, compute_cub(m, *p, shelter_code=shelter_code)),
            start,
            bounds=[(0, 1)] * size,
        )
        assert value >= -best.fun - 1e-6


def test_cub_m_step_finds_maximum_close_to_local_minimum():
    counts = np.array([[0.0, 27, 0, 13]])
    assert_allclose(fit_probabilities(mz.CUB(range(4)), counts)[0], stats.binom.pmf(range(4), 3, 0.55))


@pytest.mark.parametrize(("m", "n_clusters"), [(2, 2), (3, 3), (4, 2), (6, 3), (12, 2)])
@pytest.mark.parametrize("seed", range(3))
def test_latent_gaussian_m_step_matches_scipy_optimizer(m, n_clusters, seed):
    counts = sample_counts(m, n_clusters, seed)

    def compute_loss(p):
        thresholds = np.cumsum(np.r_[0, np.exp(p[2 * n_clusters :])])
        return -compute_loglik(
            counts, compute_probit(p[:n_clusters], np.exp(p[n_clusters : 2 * n_clusters]), thresholds)
        ).sum()

    start = np.r_[np.full(n_clusters, m / 2 - 1), np.full(n_clusters, np.log(m)), np.zeros(m - 2)]
    best = optimize.minimize(
        compute_loss, start, bounds=[(-200, 200)] * n_clusters + [(-15, 15)] * (n_clusters + m - 2)
    )
    assert compute_loglik(counts, fit_probabilities(mz.LatentGaussian(range(m)), counts)).sum() >= -best.fun - 1e-5


@pytest.mark.parametrize("m", [2, 3, 5, 9])
def test_unimodal_m_step_matches_enumeration_of_poolings(m):
    counts = sample_counts(m, 30)
    for row, fitted in zip(counts, fit_probabilities(mz.UnimodalMultinomial(range(m)), counts), strict=True):
        blocks = [np.cumsum([0, *breaks]) for breaks in itertools.product([0, 1], repeat=m - 1)]
        candidates = np.array([(np.bincount(block, row) / np.bincount(block))[block] / 40 for block in blocks])
        steps = np.diff(candidates)
        unimodal = ~(np.maximum.accumulate(steps < -1e-15, axis=1) & (steps > 1e-15)).any(axis=1)
        assert_allclose(compute_loglik(row, fitted), compute_loglik(row, candidates[unimodal]).max(), atol=1e-9)


@pytest.mark.parametrize("m", [2, 3, 4, 6])
@pytest.mark.parametrize("n_clusters", [1, 3])
def test_parameter_count_equals_jacobian_rank(m, n_clusters):
    rng = np.random.default_rng(0)
    models = [
        (mz.CUB(range(m)), 2 * n_clusters, lambda p: compute_cub(m, *p.reshape(2, n_clusters, 1))),
        (mz.CUB(range(m), 0), 3 * n_clusters, lambda p: compute_cub(m, *p.reshape(3, n_clusters, 1))),
        (
            mz.LatentGaussian(range(m)),
            2 * n_clusters + m - 1,
            lambda p: compute_probit(
                p[:n_clusters], 1 + p[n_clusters : 2 * n_clusters], np.cumsum(p[2 * n_clusters :])
            ),
        ),
    ]
    for family, size, compute_probabilities in models:
        jacobian = optimize.approx_fprime(
            rng.uniform(0.1, 0.9, size), lambda p, function=compute_probabilities: function(p).ravel()
        )
        fit = mz.fit(
            mz.Mixture(family, n_clusters),
            np.c_[np.arange(30) % m, np.arange(30) // 2 % m],
            init=np.arange(30) % n_clusters,
            max_iter=1,
            tol=0,
        )
        assert fit.n_params == 2 * np.linalg.matrix_rank(jacobian, 1e-5) + n_clusters - 1


def test_latent_parameters_are_recovered_on_level_scale():
    model, thresholds = mz.Mixture(mz.LatentGaussian([1, 2, 3, 4, 5]), 2), [1.5, 2, 3.8, 4.5]
    truth = model.with_params([0.7, 0.3], mean=[[2] * 4, [4] * 4], sd=[1.2, 0.7], threshold=thresholds)
    params = mz.fit(model, truth.simulate(200_000, random_state=0), random_state=0).params
    assert_allclose(params["threshold"][..., :4], truth.params["threshold"][..., :4], atol=0.05)
    assert_allclose(params["threshold"][..., 0], 1.5)
    assert_allclose(params["threshold"][..., 3], 4.5)
    assert_allclose([params["mean"], params["sd"]], [truth.params["mean"], truth.params["sd"]], atol=0.05)
    redeclared = model.with_params(**{name: params[name].values for name in ("mean", "sd", "threshold")})
    assert_allclose(redeclared.params["probability"], params["probability"])


@pytest.mark.filterwarnings("ignore::mixzoo.DataWarning")
@pytest.mark.parametrize("family", ALTERNATIVES)
def test_fit_converges_with_unobserved_levels_and_point_mass_clusters(family):
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    data = pd.DataFrame(
        {"ends": 29 * labels, "same": 7, "few": 3 + 9 * labels + 2 * rng.integers(2, size=200), "two": labels}
    )
    levels = {"ends": range(30), "same": range(9), "few": range(20), "two": range(2)}
    fit = mz.fit(mz.Mixture(family(levels), 2), data, random_state=0)
    assert fit.converged
    assert fit.n_iter < 40
    assert all(np.isfinite(values).all() for values in fit.param_batch.block_params[0].values())
    assert abs(np.corrcoef(fit.labels, labels)[0, 1]) > 0.999
    if family is mz.LatentGaussian:  # tied thresholds give every unobserved level probability 0
        row_counts = data.value_counts()
        assert_allclose(fit.loglik, compute_loglik(row_counts.values, row_counts.values / 200), atol=1e-4)


@pytest.mark.parametrize("n_clusters", [1, 2])
def test_nested_model_does_not_have_higher_loglik(n_clusters):
    data = CASES["CUB"].create_data(300)
    families = [mz.CUB(), mz.CUB(shelter=1), mz.LatentGaussian(), mz.UnimodalMultinomial(), mz.Categorical()]
    unsheltered, sheltered, latent, unimodal, categorical = (
        mz.fit(mz.Mixture(family, n_clusters), data, random_state=0).loglik for family in families
    )
    assert unsheltered <= min(sheltered, unimodal) + 1e-4
    assert max(sheltered, latent, unimodal) <= categorical + 1e-4
    assert n_clusters > 1 or latent == pytest.approx(categorical, abs=1e-6)


@pytest.mark.parametrize(
    ("family", "params", "message"),
    [
        (mz.CUB([1, 2, 3], shelter=9), {"feeling": [0.5], "uncertainty": 0, "shelter": 0}, "one of .* not 9"),
        (mz.CUB([1, 2, 3], shelter={"y": 1}), {"feeling": [0.5], "uncertainty": 0, "shelter": 0}, "column 0"),
        (mz.CUB([1, 2, 3]), {"feeling": [0.5], "uncertainty": 0, "shelter": 0.1}, "its level"),
        (mz.CUB([1, 2, 3]), {"feeling": [1.5], "uncertainty": 0}, "between 0 and 1"),
        (mz.LatentGaussian([1, 2, 3]), {"mean": [0], "sd": 0}, "sd must"),
        (mz.LatentGaussian([1, 2, 3]), {"mean": [0], "sd": 1, "threshold": [2, 1]}, "increasing order"),
        (mz.UnimodalMultinomial([1, 2, 3]), {"probability": [[0.4, 0.1, 0.5]]}, "must be unimodal"),
    ],
)
def test_with_params_rejects_invalid_parameters(family, params, message):
    with pytest.raises(mz.MixzooError, match=message):
        mz.Mixture(family, 1).with_params(**params)
