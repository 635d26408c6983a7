"""The tables of continuous parameters, with standard errors from the information matrix or the bootstrap."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from mixzoo.exporting.table import NumberFormat, Table
from mixzoo.inference.results import Fit
from mixzoo.inference.standard_errors.result import BOUNDARY, ESTIMATED, INTERCEPT, LOG_ODDS_PARAMETER, StandardErrors
from mixzoo.inference.three_step.result import ThreeStep
from mixzoo.inference.uncertainty.bootstrap import Bootstrap
from mixzoo.inference.uncertainty.intervals import create_parameter_index, is_continuous

HEADINGS = {
    "estimate": "Estimate",
    "se": "SE",
    "low": "95% low",
    "high": "95% high",
    "odds_ratio": "Odds ratio",
    "odds_low": "OR 95% low",
    "odds_high": "OR 95% high",
    "p_value": "p",
    "status": "Status",
    "statistic": "Statistic",
    "denominator_df": "Denominator df",
    "loglik": "Log-likelihood",
    "n_params": "Parameters",
    "bic": "BIC",
    "scaling": "Scaling",
}
_LABELS = {"parameter": "Parameter", "of": "Of", "cluster": "Class", "clusters": "Classes", "model": "Model"}
_FORMATS = {
    "p": NumberFormat.P_VALUE,
    **dict.fromkeys(["df", "Denominator df", "Parameters"], NumberFormat.COUNT),
    **dict.fromkeys(["Statistic", "Log-likelihood", "BIC"], NumberFormat.STATISTIC),
}


def list_error_tables(errors: StandardErrors) -> Iterator[Table]:
    table, statuses = errors.table, errors.status.to_numpy()
    # The distance of an estimate from a boundary at 0 is only what the optimizer's tolerance left.
    is_zero = (statuses == BOUNDARY) & (abs(table["estimate"]) < 1e-4) & (errors.ranges == [[0], [1]]).all(axis=0)
    table.loc[is_zero, "estimate"] = 0.0
    table = _add_status(table, errors.status)
    title = "Parameter estimates with standard errors and 95% intervals"
    yield from _list_estimate_tables("", title, table, errors.describe(), errors.odds_ratios["p_value"])


def list_bootstrap_tables(bootstrap: Bootstrap) -> Iterator[Table]:
    note = f"{bootstrap.kind.capitalize()} bootstrap of {len(bootstrap.jaccard):,} replicates"
    note += f" ({bootstrap.n_failed:,} more failed)" * (bootstrap.n_failed > 0) + "."
    title = "Parameter estimates with bootstrap standard errors and 95% percentile intervals"
    yield from _list_estimate_tables("Bootstrap ", title, bootstrap.table, [note])
    frequencies = bootstrap.frequencies
    if len(frequencies):
        frame = frequencies.set_index(["parameter", "cluster", "of"]).rename_axis(index=_LABELS)
        frame = frame.assign(estimate=np.where(frame["estimate"], "yes", "")).rename(columns=str.capitalize)
        formats = {"Value": NumberFormat.LABEL, "Frequency": NumberFormat.PROBABILITY}
        yield Table("Bootstrap frequencies", "Bootstrap frequencies of discrete parameters", frame, (note,), formats)
    stability = bootstrap.stability.set_axis(["Mean Jaccard index", "Proportion dissolved"], axis=1)
    formats = dict.fromkeys(stability.columns, NumberFormat.PROBABILITY)
    yield Table("Stability", "Stability of the classes", stability.rename_axis("Class"), (note,), formats)


def list_point_estimate_tables(fit: Fit, note: str, includes_terms: bool = True) -> Iterator[Table]:
    """For a fit without standard errors, whose absence `note` explains."""
    dataset = fit.params
    if not includes_terms:
        prefixes = fit.blocks.get_prefixes()
        dataset = dataset.drop_dims([f"{prefixes[index]}column" for index in fit.blocks.term_block_indices])
    parameters = {name: array for name, array in dataset.data_vars.items() if is_continuous(array)}
    labels = {name: [array[dim].to_numpy() for dim in array.dims] for name, array in parameters.items()}
    estimates = np.concatenate([array.to_numpy().ravel() for array in parameters.values()])
    table = pd.DataFrame({"estimate": estimates}, create_parameter_index(labels)).dropna()
    yield from _list_estimate_tables("", "Parameter estimates", table, [note])


def list_three_step_tables(result: ThreeStep) -> Iterator[Table]:
    title, *notes = result.describe()
    yield Table("Three-step", title, _apply_headings(_add_status(result.table, result.status)), tuple(notes))
    if len(ratios := result.odds_ratios):
        frame = _apply_headings(ratios.rename(columns={"estimate": "odds_ratio"}))
        yield Table("Three-step odds ratios", f"Odds ratios against class {result.reference}", frame, (f"{title}.",))
    if len(tests := result.tests):
        frame = _apply_headings(tests.drop(columns=["denominator_df"] * bool(np.isinf(tests["denominator_df"]).all())))
        yield Table("Three-step tests", "Wald tests of equality across classes", frame, (f"{title}.",), _FORMATS)


def create_invariance_table(comparison: pd.DataFrame) -> Table:
    """From the result of `compare_invariance`."""
    notes = (
        "Each likelihood-ratio statistic tests the model in the previous row against that in its own.",
        *["BIC and the statistics are design-adjusted."] * ("scaling" in comparison),
    )
    return Table("Invariance", "Tests of invariance across groups", _apply_headings(comparison), notes, _FORMATS)


def _add_status(table: pd.DataFrame, status: pd.Series) -> pd.DataFrame:
    is_estimated = (status == ESTIMATED).to_numpy()
    return table if is_estimated.all() else table.assign(status=np.where(is_estimated, "", status))


def _apply_headings(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(columns=HEADINGS).rename_axis(index=_LABELS)


def _list_estimate_tables(
    prefix: str, title: str, table: pd.DataFrame, notes: Sequence[str], p_values: pd.Series | None = None
) -> Iterator[Table]:
    """All the parameters of `table`, then any coefficients of covariates with their odds ratios."""
    frame = _apply_headings(table.reorder_levels(["parameter", "cluster", "of"]))
    yield Table(f"{prefix}parameters".capitalize(), title, frame, tuple(notes))
    coefficients = table[table.index.get_level_values("parameter") == LOG_ODDS_PARAMETER].droplevel("parameter")
    clusters = coefficients.index.get_level_values("cluster")
    references = [name for name in clusters.unique() if not coefficients["estimate"][clusters == name].any()]
    if not references or len(clusters.unique()) == 1:
        return
    coefficients = coefficients[clusters != references[0]].drop(columns="status", errors="ignore")
    is_slope = coefficients.index.get_level_values("of") != INTERCEPT
    for source, name in {"estimate": "odds_ratio", "low": "odds_low", "high": "odds_high"}.items():
        if source in coefficients:
            with np.errstate(over="ignore"):
                coefficients[name] = np.where(is_slope, np.exp(coefficients[source]), np.nan)
    if p_values is not None:
        values = p_values.to_dict()
        coefficients["p_value"] = [values.get(key, np.nan) for key in coefficients.index]
    frame = coefficients.swaplevel().rename(columns=HEADINGS).rename_axis(["Class", "Term"])
    title = f"Covariates: log-odds and odds ratios against class {references[0]}"
    yield Table(f"{prefix}covariates".capitalize(), title, frame, tuple(notes[:1]), _FORMATS)
