"""The tables of each kind of result, for the writers and the HTML report."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mixzoo.core.errors import MixzooError
from mixzoo.exporting.cluster_tables import list_cluster_tables
from mixzoo.exporting.enumeration_table import create_enumeration_table
from mixzoo.exporting.estimate_tables import (
    create_invariance_table,
    list_bootstrap_tables,
    list_error_tables,
    list_point_estimate_tables,
    list_three_step_tables,
)
from mixzoo.exporting.regression_tables import list_regression_tables
from mixzoo.exporting.table import Table
from mixzoo.inference.fit_summary import resolve_standard_errors
from mixzoo.inference.results import Fit
from mixzoo.inference.selection.result import Selection
from mixzoo.inference.standard_errors.result import StandardErrors
from mixzoo.inference.three_step.result import ThreeStep
from mixzoo.inference.uncertainty.bootstrap import Bootstrap


def collect_tables(results: Any, *, allows_slow_errors: bool = False) -> list[Table]:
    """The tables of `results`, which is as in `export_tables`.

    In a list with one fit or selection, a given enumeration table or `StandardErrors` replaces the default one.
    Unless `allows_slow_errors`, a fit has only the standard errors that its summary has.
    """
    entries = list(results) if isinstance(results, list | tuple) else [results]
    if not entries:
        raise MixzooError("results is empty; give at least one result.", parameter="results")
    has_one_fit = sum(isinstance(entry, Fit | Selection) for entry in entries) == 1
    has_enumeration = has_one_fit and any(map(_is_enumeration, entries))
    given_errors = next((entry for entry in entries if has_one_fit and isinstance(entry, StandardErrors)), None)
    tables: list[Table] = []
    for entry in entries:
        if isinstance(entry, Selection):
            tables += [] if has_enumeration else [create_enumeration_table(entry.enumerate_classes())]
            entry = entry.best
        if isinstance(entry, Fit):
            tables += list_cluster_tables(entry)
            errors = given_errors or _resolve_errors(entry, allows_slow_errors)
            tables += list_regression_tables(entry, errors)
            if given_errors is None:
                tables += (
                    list_point_estimate_tables(entry, errors, includes_terms=False)
                    if isinstance(errors, str)
                    else list_error_tables(errors)
                )
        else:
            tables += _list_other_tables(entry)
    return tables


def _is_enumeration(result: Any) -> bool:
    return isinstance(result, pd.DataFrame) and result.index.name == "n_clusters"


def _resolve_errors(fit: Fit, allows_slow_errors: bool) -> StandardErrors | str:
    errors = fit.quick_standard_errors
    if isinstance(errors, str) and allows_slow_errors:
        errors = resolve_standard_errors(fit, allows_slow=True)
    return errors


def _list_other_tables(result: Any) -> Iterator[Table]:
    if _is_enumeration(result):
        yield create_enumeration_table(result)
    elif isinstance(result, StandardErrors):
        yield from list_error_tables(result)
    elif isinstance(result, Bootstrap):
        yield from list_bootstrap_tables(result)
    elif isinstance(result, ThreeStep):
        yield from list_three_step_tables(result)
    elif isinstance(result, pd.DataFrame) and result.index.name == "model" and "statistic" in result:
        yield create_invariance_table(result)
    else:
        raise MixzooError(
            "results must be a Selection, Fit, StandardErrors, Bootstrap, ThreeStep, the result of compare_invariance"
            f" or enumerate_classes, or a list of those, not {type(result).__name__}.",
            parameter="results",
        )
