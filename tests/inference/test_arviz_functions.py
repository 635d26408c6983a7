"""Every public ArviZ plot and statistic, on the result of `mz.sample` for each kind of data."""

import functools
import inspect
import warnings
from typing import NamedTuple

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from markers import mark_slow

import mixzoo as mz

pytestmark = pytest.mark.filterwarnings("ignore")  # the chains are too short for ArviZ's diagnostics
ROW_COUNT = 16
KINDS = ("continuous", "count", "ordinal", "ranking")


class Example(NamedTuple):
    tree: xr.DataTree
    variable_tree: xr.DataTree  # of the observed variable `a` alone
    parameter: str  # continuous, with a dimension besides `cluster` if the family has one


@functools.cache
def create_example(kind):
    rng, labels = np.random.default_rng(0), np.c_[np.arange(ROW_COUNT) % 2]
    create_frame = functools.partial(pd.DataFrame, columns=["a", "b"])
    ranks = rng.normal(np.where(labels, [0, 1, 2], [2, 1, 0])).argsort().argsort() + 1
    family, data, parameter = {
        "continuous": (mz.Gaussian(), create_frame(rng.normal(4 * labels, 1, (ROW_COUNT, 2))), "mean"),
        "count": (mz.Poisson(), create_frame(rng.poisson(1 + 5 * labels, (ROW_COUNT, 2))), "rate"),
        "ordinal": (
            mz.DSO([1, 2, 3]),
            create_frame(1 + rng.binomial(2, 0.2 + 0.6 * labels, (ROW_COUNT, 2))),
            "precision",
        ),
        "ranking": (mz.ISR(), mz.Rankings.from_ranks(ranks, items=["a", "b", "c"]), "precision"),
    }[kind]
    model = mz.Mixture(family, 2)
    with warnings.catch_warnings(action="ignore"):
        tree = mz.sample(model, data, draws=50, tune=10, chains=2, thin=1, posterior_predictive=True, random_state=0)
    tree["prior"] = mz.sample_prior(model, data, draws=100, random_state=0)["prior"]
    return Example(tree, mz.Posterior(tree).to_arviz(variable="a"), parameter)


def select_scalar(example, cluster=0):
    values = example.tree.posterior[example.parameter].sel(cluster=cluster, drop=True)
    return values.isel(dict.fromkeys(values.dims[2:], 0), drop=True)


def compare_with_prefix(example):
    return az.compare({"all": example.tree, "prefix": example.tree.isel(draw=slice(40))})


def call_on_tree(name, **options):
    return lambda example: getattr(az, name)(example.tree, **options)


def call_on_parameter(name, **options):
    return lambda example: getattr(az, name)(example.tree, var_names=[example.parameter], **options)


def call_on_scalars(name):
    return lambda example: getattr(az, name)(select_scalar(example, 0), select_scalar(example, 1))


def call_on_variable(name, **options):
    return lambda example: getattr(az, name)(example.variable_tree, **options)


def binarize_observations(example):
    """PAVA calibration plots take binary outcomes: here, whether `a` is below its median."""
    tree, median = example.variable_tree.copy(), example.tree.observed_data["a"].median()
    for group in ("observed_data", "posterior_predictive"):
        tree[group] = (tree[group].to_dataset()[["a"]] < median).astype(int)
    return tree


def subsample_loo(example):
    return az.loo_subsample(example.tree, 8, pointwise=True)


FIRST_CLUSTER = {"coords": {"cluster": [0]}}
CALLS = {
    **{
        name: call_on_tree(name)
        for name in """
            diagnose ess eti extract get_log_likelihood hdi histogram iqr kde loo mad mcse mean median
            mode qds rhat std summary thin var plot_convergence_dist plot_forest plot_parallel plot_rank_dist
            plot_trace_dist
        """.split()  # noqa: SIM905
    },
    **{
        name: call_on_parameter(name, **FIRST_CLUSTER)
        for name in """
            plot_autocorr plot_dgof plot_dgof_dist plot_dist plot_ess plot_ess_evolution plot_mcse plot_prior_posterior
            plot_rank plot_ridge plot_trace
        """.split()  # noqa: SIM905
    },
    **{name: call_on_tree(name, var_names=["a"]) for name in ("plot_ppc_interval", "plot_ppc_pit", "plot_ppc_tstat")},
    "plot_ppc_dist": call_on_tree("plot_ppc_dist", var_names=["a"], num_samples=2),
    "plot_ppc_dist_pit": call_on_tree("plot_ppc_dist_pit", var_names=["a"], num_samples=2),
    "plot_ppc_rootogram": call_on_tree("plot_ppc_rootogram"),
    "plot_ppc_pava": lambda example: az.plot_ppc_pava(binarize_observations(example)),
    "plot_ppc_pava_residuals": lambda example: az.plot_ppc_pava_residuals(
        binarize_observations(example), example.tree.observed_data["b"]
    ),
    "plot_loo_pava": lambda example: az.plot_loo_pava(binarize_observations(example)),
    "plot_loo_interval": call_on_variable("plot_loo_interval", var_names=["a"]),
    "plot_pair": call_on_parameter("plot_pair"),
    "plot_pair_focus": lambda example: az.plot_pair_focus(
        example.tree, select_scalar(example, 1), var_names=[example.parameter], **FIRST_CLUSTER
    ),
    "plot_bf": call_on_tree("plot_bf", var_names=["weight"], ref_val=0.5),
    "plot_compare": lambda example: az.plot_compare(compare_with_prefix(example)),
    "plot_khat": lambda example: az.plot_khat(az.loo(example.tree, pointwise=True)),
    "combine_plots": call_on_parameter(
        "combine_plots", plots=[(az.plot_dist, {}), (az.plot_rank, {})], **FIRST_CLUSTER
    ),
    "add_lines": lambda example: az.add_lines(CALLS["plot_dist"](example), 0.5),
    "add_bands": lambda example: az.add_bands(CALLS["plot_dist"](example), [(0.4, 0.6)]),
    "bayes_factor": call_on_tree("bayes_factor", var_names=["weight"], ref_vals=0.5),
    "ci_in_rope": call_on_tree("ci_in_rope", rope=(0, 1)),
    "ecdf": lambda example: az.ecdf(example.tree.posterior.dataset),
    "text_ppc_pit": call_on_tree("text_ppc_pit", var_names=["a"], return_diagnostics=True),
    "compare": compare_with_prefix,
    "hexbin": call_on_scalars("hexbin"),
    "histogram2d": call_on_scalars("histogram2d"),
    "kde2d": call_on_scalars("kde2d"),
    "kl_divergence": lambda example: az.kl_divergence(example.tree, example.tree, var_names=[example.parameter]),
    "wasserstein": lambda example: az.wasserstein(example.tree, example.tree, var_names=["weight"], num_samples=20),
    "loo_expectations": call_on_variable("loo_expectations", var_name="a"),
    "loo_influence": call_on_variable("loo_influence", var_names="a"),
    "loo_i": lambda example: az.loo_i(0, example.tree),
    "loo_metrics": call_on_variable("loo_metrics", var_name="a"),
    "loo_r2": call_on_variable("loo_r2", var_name="a", n_simulations=50),
    "loo_resample": call_on_tree("loo_resample"),
    "loo_score": call_on_tree("loo_score", var_name="a"),
    "loo_subsample": subsample_loo,
    "update_subsample": lambda example: az.update_subsample(subsample_loo(example), example.tree, 4),
    "metrics": call_on_tree("metrics", var_name="a"),
    "psense": call_on_tree("psense"),
    "psense_summary": call_on_tree("psense_summary"),
    "plot_psense_dist": call_on_parameter("plot_psense_dist", **FIRST_CLUSTER),
    "plot_psense_quantities": call_on_parameter("plot_psense_quantities", **FIRST_CLUSTER),
    "loo_pit": call_on_tree("loo_pit"),
    "plot_loo_pit": call_on_tree("plot_loo_pit"),
    "text_loo_pit": call_on_tree("text_loo_pit", return_diagnostics=True),
    "rhat_nested": call_on_tree("rhat_nested", superchain_ids=[0, 1]),
    "weight_predictions": lambda example: az.weight_predictions([example.tree] * 2, [0.5, 0.5], random_seed=0),
}

INAPPLICABLE = {
    "needs the energy statistic of NUTS; the Gibbs engine has none": "bfmi plot_energy",
    "needs a regression on predictors": "bayesian_r2 residual_r2 plot_lm",
    "needs censored survival times": "generate_survival_curves kaplan_meier plot_ppc_censored",
    "needs simulation-based calibration ranks": "plot_ecdf_pit",
    "needs a time series, or observations that are not independent": "lfo_cv lfo_score log_lik_nonfactorized",
    "needs a wrapper that refits the model": "loo_kfold reloo",
    "needs the density of an approximate or unconstrained posterior": """
        loo_approximate_posterior loo_moment_match get_unconstrained_samples
    """,
    "reads or converts data, or configures ArviZ; not a plot or a statistic": """
        citations clear_data_home convert_to_dataset convert_to_datatree dataset_to_dataarray dataset_to_dataframe
        dict_to_dataset explode_dataset_dims from_cmdstanpy from_dict from_emcee from_netcdf from_numpyro
        from_numpyro_svi from_zarr generate_dims_coords get_data_home get_function list_datasets load_arviz_data
        make_attrs ndarray_to_dataarray references_to_dataset xarray_sel_iter xarray_to_ndarray
        xarray_var_iter
    """,
}


def test_every_public_function_is_called_or_inapplicable():
    members = inspect.getmembers(az, lambda member: callable(member) and not inspect.isclass(member))
    public_names = [name for name, _ in members if not name.startswith("_")]
    assert public_names == sorted([*CALLS, *" ".join(INAPPLICABLE.values()).split()])


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("kind", mark_slow(KINDS, except_for=["count"]))
def test_arviz_function_accepts_the_posterior(kind, name):
    plt.switch_backend("agg")
    if (kind, name) == ("continuous", "plot_ppc_rootogram"):
        with pytest.raises(ValueError, match="only works for discrete data"):
            CALLS[name](create_example(kind))
        return
    try:
        result = CALLS[name](create_example(kind))
        if isinstance(result, az.PlotCollection):
            assert any(axes.has_data() for axes in result.get_viz("figure").axes)
        elif isinstance(dataset := result[0] if isinstance(result, tuple) else result, xr.Dataset):
            assert any(np.isfinite(values).any() for values in dataset.values())
        else:
            assert result is not None
    finally:
        plt.close("all")
