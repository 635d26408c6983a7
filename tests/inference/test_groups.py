"""Multiple-group models, against separate fits, covariate fits and likelihoods computed here."""

import pickle

import numpy as np
import pandas as pd
import pytest
from cases import CASES
from scipy import stats

import mixzoo as mz
from mixzoo.inference.em.steps import compute_memberships
from mixzoo.inference.groups.search import match_group_clusters

MODEL = mz.Mixture(mz.Categorical(), 2)
ITEMS = list("uvwxy")
GROUP_WEIGHTS = {"north": 0.25, "south": 0.6, "west": 0.75}  # of the cluster that tends to answer 1


def simulate_answers(row_count=900, seed=0):
    """Binary items. Only `y` is not invariant."""
    rng = np.random.default_rng(seed)
    region = pd.Series(rng.choice(list(GROUP_WEIGHTS), row_count))
    is_high = rng.random(row_count) < region.map(GROUP_WEIGHTS).to_numpy()
    probabilities = np.where(is_high, 0.82, 0.18)[:, np.newaxis].repeat(len(ITEMS), axis=1)
    probabilities[region == "west", -1] = 0.5
    return pd.DataFrame(rng.binomial(1, probabilities), columns=ITEMS).assign(region=region), is_high


def fit_groups(data, model=MODEL, groups="region", **options):
    return mz.fit(model, data, groups=groups, random_state=0, **options)


@pytest.fixture(scope="module")
def data():
    return simulate_answers()[0]


@pytest.fixture(scope="module")
def fits(data):
    options = {"invariant": True, "partial": ITEMS[:-1], "free": False}
    grouped = {name: fit_groups(data, invariant=invariant) for name, invariant in options.items()}
    return {"pooled": mz.fit(MODEL, data[ITEMS], random_state=0), **grouped}


def test_invariant_fit_equals_fit_with_group_as_covariate(data, fits):
    expected = mz.fit(MODEL, data, covariates="region", random_state=0)
    assert (fits["invariant"].loglik, fits["invariant"].n_params) == pytest.approx((expected.loglik, expected.n_params))
    probabilities = expected.prior_proba(pd.DataFrame({"region": list(GROUP_WEIGHTS)}))
    assert fits["invariant"].params["group_weight"].T.to_numpy() == pytest.approx(probabilities, abs=1e-3)
    assert fits["invariant"].prior_proba(groups=list(GROUP_WEIGHTS)) == pytest.approx(probabilities, abs=1e-3)


def test_free_fit_and_its_standard_errors_equal_separate_fits(data, fits):
    separate = {name: mz.fit(MODEL, rows[ITEMS], random_state=0) for name, rows in data.groupby("region")}
    assert fits["free"].loglik == pytest.approx(sum(fit.loglik for fit in separate.values()), abs=1e-3)
    assert fits["free"].n_params == sum(fit.n_params for fit in separate.values())
    errors = mz.compute_standard_errors(fits["free"]).table["se"].sort_index()
    for name, fit in separate.items():
        expected = mz.compute_standard_errors(fit).table["se"].sort_index()
        assert errors["group_weight", name, 0] == pytest.approx(expected["weight"].iloc[0], rel=0.01)
        actual = sorted(errors["probability", f"{name}, u, 1"])
        assert actual == pytest.approx(sorted(expected["probability", "u, 1"]), rel=0.01)


def test_partial_fit_has_the_likelihood_of_its_reported_parameters(data, fits):
    fit, params = fits["partial"], fits["partial"].params
    assert params["y_probability"].dims[:2] == ("cluster", "group")
    assert "group" not in params["u_to_x_probability"].dims
    joint = params["group_weight"].sel(group=data["region"].to_numpy()).to_numpy()
    shared = params["u_to_x_probability"].to_numpy()[:, np.newaxis, :, 1]
    joint = joint * stats.bernoulli.pmf(data[ITEMS[:-1]].to_numpy(), shared).prod(axis=2)
    free = params["y_probability"].sel(group=data["region"].to_numpy()).to_numpy()[:, :, 0, 1]
    joint = joint * stats.bernoulli.pmf(data["y"].to_numpy(), free)
    assert fit.logp(data) == pytest.approx(np.log(joint.sum(axis=0)))
    assert fit.loglik == pytest.approx(np.log(joint.sum(axis=0)).sum())
    assert fit.n_params == 3 + 2 * 4 + 2 * 3
    memberships = joint / joint.sum(axis=0)  # at a maximum, EM's update leaves the parameters unchanged
    is_west = (data["region"] == "west").to_numpy()
    expected = memberships[:, is_west] @ data["y"][is_west] / memberships[:, is_west].sum(axis=1)
    assert params["y_probability"].sel(group="west")[:, 0, 1].to_numpy() == pytest.approx(expected, abs=1e-3)


def test_clusters_correspond_across_groups(fits):
    """The larger cluster is not the same one in every group."""
    params = fits["free"].params
    is_high = params["probability"].sel(column="u", level=1).to_numpy() > 0.5
    assert is_high.all(axis=1).sum() == (~is_high).all(axis=1).sum() == 1
    assert params["group_weight"][is_high[:, 0].argmax()].to_numpy() == pytest.approx([0.25, 0.6, 0.75], abs=0.1)


def test_matching_undoes_a_permutation_within_one_group(fits):
    fit = fits["free"]
    problem = fit.training_data.to_weighted_data(2, None)
    reference = compute_memberships(problem, fit.param_batch)[0][0]
    is_first_group = fit.blocks.weight_model.decode_groups(problem.rows[-1]) == 0
    permuted_reference = np.where(is_first_group, reference[::-1], reference)
    permuted = match_group_clusters(problem, fit.param_batch, permuted_reference)
    assert compute_memberships(problem, permuted)[0][0] == pytest.approx(permuted_reference)
    assert match_group_clusters(problem, permuted, reference).weights[0] == pytest.approx(fit.weights, abs=1e-4)


@pytest.mark.parametrize("name", ["Gaussian", "StudentT", "DSO", "ISR", "FunPCA", "SparseCurves", "mixed"])
def test_every_kind_of_data_fits_imputes_simulates_and_saves(name, tmp_path):
    case, rng = CASES[name], np.random.default_rng(0)
    groups, model = rng.choice(["a", "b"], 160), mz.Mixture(case.family, 2)
    data = case.mask(case.simulate(rng.integers(2, size=160), rng), rng)
    invariant, free = (fit_groups(data, model, groups, invariant=value, n_init=1) for value in (True, False))
    assert free.loglik > invariant.loglik
    assert free.logp(data, groups=groups).sum() == pytest.approx(free.loglik)
    assert np.isfinite(free.logp(free.impute(data, groups=groups), groups=groups)).all()
    assert np.isfinite(free.logp(free.simulate(5, 0, groups="b"), groups=["b"] * 5)).all()
    free.save(tmp_path / "fit.nc")
    loaded = mz.load(tmp_path / "fit.nc").with_data(data, groups=groups)
    assert loaded.params.equals(free.params)
    assert pickle.loads(pickle.dumps(free)).params.equals(free.params)


@pytest.mark.parametrize(
    "name", ["Categorical", "DSO", "CUB with a shelter", "Poisson with exposure", "ZeroInflated Gaussian EEI"]
)
def test_one_cluster_partial_fit_is_the_sum_of_fits_by_column(name):
    case, rng = CASES[name], np.random.default_rng(0)
    data, model = case.simulate(rng.integers(2, size=200), rng), mz.Mixture(case.family, 1)
    groups, first = rng.integers(2, size=200), data.columns[0]
    pooled_first = mz.fit(model, data[[first, *case.family.extra_columns]])
    others = [mz.fit(model, rows.drop(columns=first)) for _, rows in data.groupby(groups)]
    fit = fit_groups(data, model, groups, invariant=[first])
    assert fit.loglik == pytest.approx(pooled_first.loglik + sum(other.loglik for other in others), abs=0.01)


def test_imputation_simulation_and_outliers_use_the_group():
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=400)
    data = pd.DataFrame({"x": rng.normal(size=400), "y": rng.normal(10.0 * groups), "site": groups})
    data.loc[7, "y"] = 10.0 * (1 - groups[7])  # typical of the other group
    fit = fit_groups(data, mz.Mixture(mz.Gaussian("diag"), 1), "site", invariant=["x"])
    means = data.groupby("site")["y"].mean().to_numpy()
    imputed = fit.impute(pd.DataFrame({"x": 0.0, "y": np.nan, "site": [1, 0, 1]}))
    assert imputed["y"].to_numpy() == pytest.approx(means[[1, 0, 1]])
    simulated = fit.simulate(400, 0, groups=groups)
    assert simulated.groupby(groups)["y"].mean().to_numpy() == pytest.approx(means, abs=0.3)
    assert fit.outliers.tolist() == [7]


def test_groups_by_name_series_and_array_agree(data, fits):
    shuffled_series = data["region"].sample(frac=1, random_state=0)
    for table, groups in [(data[ITEMS], shuffled_series), (data, data["region"]), (data[ITEMS], data["region"].array)]:
        assert fit_groups(table, groups=groups).loglik == pytest.approx(fits["invariant"].loglik)
    fit = fits["free"]
    pd.testing.assert_frame_equal(fit.to_frame(data[ITEMS], groups=shuffled_series), fit.to_frame())
    is_west = data["region"] == "west"
    assert fit.predict_proba(data[is_west]) == pytest.approx(fit.memberships[is_west])


def test_groups_combine_with_covariates(data):
    data = data.assign(age=np.random.default_rng(1).normal(size=len(data)) + data["u"])
    expected = mz.fit(MODEL, data, covariates=["region", "age"], random_state=0)
    invariant, free = (fit_groups(data, covariates="age", invariant=value) for value in (True, False))
    assert invariant.loglik == pytest.approx(expected.loglik)
    assert free.logp(data).sum() == pytest.approx(free.loglik)
    assert mz.compare_invariance(invariant, free)["df"].iloc[1] == 20
    at_mean = invariant.prior_proba(pd.DataFrame({"age": [data["age"].mean()]}), groups=list(GROUP_WEIGHTS))
    assert invariant.params["group_weight"].T.to_numpy() == pytest.approx(at_mean)


def test_known_labels_give_sample_proportions_even_if_a_group_lacks_a_cluster():
    data, is_high = simulate_answers()
    labels = pd.Series(np.where(is_high | (data["region"] == "west"), "high", "low"))
    params = fit_groups(data, labels=labels, invariant=False).params
    expected = pd.crosstab(labels, data["region"], normalize="columns")
    assert params["group_weight"].to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-9)
    actual = params["probability"].sel(cluster="high", column="u", level=1).to_numpy()
    assert actual == pytest.approx(data[labels == "high"].groupby("region")["u"].mean().to_numpy())


def test_groups_combine_with_noise_and_an_inferred_family():
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=300)
    x = np.r_[rng.normal(6.0 * rng.integers(2, size=285) + groups[:285]), rng.uniform(-40, 40, 15)]
    data = pd.DataFrame({"x": x})
    fit = fit_groups(data, mz.Mixture(mz.Gaussian(), 2, noise=True), groups, invariant=False)
    names = ("group_weight", "mean", "variance")
    weights, means, variances = (fit.params[name].to_numpy().reshape(2, 2)[:, groups] for name in names)
    densities = (weights * stats.norm.pdf(x, means, np.sqrt(variances))).sum(axis=0) + fit.noise_weight / np.ptp(x)
    assert fit.loglik == pytest.approx(np.log(densities).sum())
    inferred = fit_groups(data.assign(y=rng.normal(size=300))[:285], mz.Mixture(), groups[:285], invariant=["y"])
    assert inferred.columns == ["y", "x"]
    assert "group" in inferred.params["x_mean"].dims


def test_selection_with_groups(data, fits):
    selection = mz.select(mz.Categorical(), data, [1, 2], groups="region", invariant=False, random_state=0)
    assert selection.best.loglik == pytest.approx(fits["free"].loglik, abs=1e-3)
    assert selection.options.items() >= {"groups": True, "invariant": False}.items()


def test_identification_is_checked_by_group(data):
    two_items = data[["u", "v", "region"]]
    assert fit_groups(two_items).is_identified
    assert fit_groups(two_items, invariant=False).is_identified is False


def test_resampling_plots_and_reports_accept_a_grouped_fit(fits, tmp_path):
    fit = fits["partial"]
    assert mz.bootstrap(fit, 2, n_init=0, random_state=0).table.loc["group_weight"].shape == (6, 4)
    assert mz.lr_test(fit, 2, n_init=2, random_state=0).statistic >= 0
    assert len(mz.goodness_of_fit(fit, n_replicates=2, random_state=0).pairs) == 10
    fit.save(tmp_path / "fit.nc")
    mz.report(mz.load(tmp_path / "fit.nc"), tmp_path / "report.html")
    assert "region=west" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("change_data", "options", "message"),
    [
        (lambda data: data.assign(region=data["region"].mask(data.index == 3)), {}, "'region', row 3.*needs a group"),
        (lambda data: data.assign(region="north"), {}, "has 1 group "),
        (lambda data: data.assign(region=data.index // 5), {}, "180 groups.*from 2 to 100"),
        (lambda data: data.assign(region=data["region"].mask(data.index < 2, "east")), {}, "group 'east' has 2"),
        (lambda data: data.assign(region=data.index < 7), {"invariant": False}, "has 7 rows.*need 10"),
        (
            lambda data: data.assign(y=data["y"].mask(data["region"] == "west")),
            {"invariant": False},
            "'y' has no value",
        ),
        (pd.DataFrame.copy, {"invariant": ["z"]}, "names 'z'"),
        (pd.DataFrame.copy, {"invariant": 1.5}, "must be True, False or a list"),
        (pd.DataFrame.copy, {"groups": None, "invariant": False}, "applies only to a fit with groups"),
        (pd.DataFrame.copy, {"groups": "country"}, "'country'"),
        (pd.DataFrame.copy, {"groups": [0, 1]}, "one value for each of the 900 rows"),
        (pd.DataFrame.copy, {"covariates": "region"}, "gives the groups"),
        (pd.DataFrame.copy, {"model": mz.Mixture(mz.Gaussian()), "invariant": ["u"]}, "dependent within a cluster"),
    ],
)
def test_invalid_arguments_are_rejected(data, change_data, options, message):
    with pytest.raises(mz.MixzooError, match=message):
        fit_groups(change_data(data), **options)


def test_new_data_need_known_groups(data, fits):
    with pytest.raises(mz.DataError, match="needs the group of each row"):
        fits["free"].predict(data[ITEMS])
    with pytest.raises(mz.DataError, match="needs the group of each row"):
        fits["free"].simulate(3)
    with pytest.raises(mz.DataError, match=r"row 0.*'east' is none of the fitted groups"):
        fits["free"].predict(data.assign(region="east"))
    with pytest.raises(mz.DataError, match="fitted without groups"):
        fits["pooled"].predict(data, groups="region")


def test_comparison_is_a_sequence_of_chi_square_tests(fits):
    table = mz.compare_invariance(*reversed(fits.values()))
    statistics = 2 * np.diff([fit.loglik for fit in fits.values()])
    assert table["df"].tolist()[1:] == [2, 4, 16]
    assert table["statistic"][1:].to_numpy() == pytest.approx(statistics)
    assert table["p_value"][1:].to_numpy() == pytest.approx(stats.chi2.sf(statistics, [2, 4, 16]))
    assert table["bic"].to_numpy() == pytest.approx([fit.bic for fit in fits.values()])
    assert (table["p_value"][1:] < 0.01).tolist() == [True, True, False]


def test_scaling_undoes_the_duplication_of_rows_within_sampling_units(data, fits):
    repeated = pd.concat([data] * 3).reset_index(names="respondent")
    results = [
        [
            fit_groups(table, invariant=value, design=mz.SurveyDesign(strata="region", psu="respondent"))
            for value in (True, False)
        ]
        for table in (data.reset_index(names="respondent"), repeated)
    ]
    single, tripled = (mz.compare_invariance(*pair).iloc[1] for pair in results)
    assert single["scaling"] == pytest.approx(1, abs=0.15)
    assert tripled["scaling"] == pytest.approx(3 * single["scaling"], rel=1e-2)
    assert tripled["statistic"] == pytest.approx(single["statistic"], rel=1e-2)


@pytest.mark.parametrize(
    ("fit_other", "message"),
    [
        (lambda data: fit_groups(data[:-1]), "899 and 900 rows"),
        (lambda data: fit_groups(data.assign(u=1 - data["u"])), "different values"),
        (lambda data: fit_groups(data, sample_weight=1 + data.index % 2), "different sample weights"),
        (lambda data: fit_groups(data, covariates=pd.Series(data.index % 7)), "different covariates"),
        (lambda data: fit_groups(data.assign(region=data.index % 3)), "different groups"),
        (lambda data: fit_groups(data, mz.Mixture(mz.Categorical(), 1)), "their models are"),
        (lambda data: fit_groups(data, invariant=["x", "y"]), "invariant columns of one must include"),
        (lambda data: fit_groups(data, invariant=ITEMS[:-1]), "no constraint to test"),
        (lambda data: fit_groups(data, method="cem"), "CEM"),
    ],
)
def test_comparison_refuses_fits_that_are_not_nested(data, fits, fit_other, message):
    with pytest.raises(mz.MixzooError, match=message):
        mz.compare_invariance(fits["partial"], fit_other(data))
