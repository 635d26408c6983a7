"""The class enumeration table: one model of a selection, with each number of clusters."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from mixzoo.core.errors import FitError, MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.validation import RandomState, resolve_seed, validate_integer
from mixzoo.inference.fitter import Fitter
from mixzoo.inference.progress import show_progress
from mixzoo.inference.results import Fit
from mixzoo.inference.selection.nesting import refit_from_nested_models
from mixzoo.inference.selection.table import get_ranking_column
from mixzoo.inference.uncertainty.lr_test import lr_test

if TYPE_CHECKING:
    from mixzoo.inference.selection.result import Selection

PAPER_CRITERIA = ("aic", "bic", "sabic", "caic")
ABSOLUTE_FIT_COLUMNS = ("df", "g_squared", "g_squared_p_value", "x_squared", "x_squared_p_value")
SCREENED_NOTE = "only screened, and a saved selection has no data for a full search"


class EnumerationRow(NamedTuple):
    fit: Fit | None  # None unless it had the full search
    note: str = ""


def search_candidates(selection: "Selection", model: str, n_jobs: int | None) -> dict[int, EnumerationRow]:  # noqa: UP037
    """The candidates of `model` by their number of clusters, after a full search of those that were only screened."""
    table, options = selection.candidates, selection.options
    fitter = Fitter.from_options(
        options.get("method") or "em",
        max_iter=options.get("max_iter"),
        tol=options.get("tol"),
        random_state=options["random_state"],
        n_jobs=n_jobs,
    )
    rows: dict[int, EnumerationRow] = {}
    searched_counts = []
    for n_clusters, index in _find_candidate_indices(selection, model).items():
        fit = selection.fits[index]
        if fit is None:
            rows[n_clusters] = EnumerationRow(None, str(table["note"][index]))
        elif "screened" not in table or not table["screened"][index] or fit.is_partitioned:
            rows[n_clusters] = EnumerationRow(fit)
        elif fit.training_data is None:
            rows[n_clusters] = EnumerationRow(None, SCREENED_NOTE)
        else:
            neighbours = [fit, *[row.fit for row in rows.values() if row.fit][-1:]]
            memberships = [neighbour.memberships[:, : neighbour.n_clusters] for neighbour in neighbours]
            try:
                with show_progress(f"Searching {n_clusters} clusters"):
                    refit = fitter.fit(fit.model, fit.training_data, None, memberships)
            except FitError as error:
                rows[n_clusters] = EnumerationRow(None, str(error.message))
                continue
            rows[n_clusters] = EnumerationRow(min(refit, fit, key=lambda candidate: candidate.bic))
            searched_counts.append(n_clusters)
    indices = [index for index, n_clusters in enumerate(rows) if n_clusters in searched_counts]
    fits, _ = refit_from_nested_models([row.fit for row in rows.values()], replace(fitter, n_jobs=1), indices)
    return {count: row._replace(fit=fit) for (count, row), fit in zip(rows.items(), fits, strict=True)}


def _find_candidate_indices(selection: "Selection", model: str) -> dict[int, int]:  # noqa: UP037
    """The row of `selection.table` for each number of clusters, in increasing order."""
    table = selection.candidates
    if model not in (names := table["model"].unique().tolist()):
        raise MixzooError(f"model must be one of {format_values(names)}, not {model!r}.", parameter="model")
    scores = table.loc[table["model"] == model, get_ranking_column(table, selection.criterion)]
    indices = sorted(scores.sort_values(kind="stable").index, key=lambda index: index != selection.best_index)
    # Different models can have one name; the best of them is tabulated.
    keys = {index: repr(replace(fit.model, n_clusters=1)) for index in indices if (fit := selection.fits[index])}
    best_key = next(iter(keys.values()), None)
    matching = [index for index in reversed(indices) if keys.get(index, best_key) == best_key]
    return dict(sorted({int(table["n_clusters"][index]): index for index in matching}.items()))


def tabulate_enumeration(
    rows: dict[int, EnumerationRow], n_replicates: int, random_state: RandomState, n_jobs: int | None
) -> pd.DataFrame:
    """The table of `Selection.enumerate_classes`."""
    has_tests = validate_integer("n_replicates", n_replicates, 0) > 0
    fits = {n_clusters: row.fit for n_clusters, row in rows.items() if row.fit}
    if has_tests and any(fit.training_data is None and not fit.is_partitioned for fit in fits.values()):
        raise MixzooError(
            "A saved selection does not hold the data that the bootstrap test needs. Use n_replicates=0, or call"
            " mz.lr_test(fit.with_data(data)) on one of its fits.",
            parameter="n_replicates",
        )
    records = [_create_record(row) for row in rows.values()]
    table = pd.DataFrame(records, pd.Index(list(rows), name="n_clusters"))
    if has_tests:
        seed = resolve_seed(random_state)
        table["lr_p_value"] = [
            lr_test(fits[count - 1], n_replicates, random_state=seed, n_jobs=n_jobs).p_value
            if count in fits and count - 1 in fits
            else np.nan
            for count in rows
        ]
    optional_columns = ["loglik_se", *(f"design_{name}" for name in PAPER_CRITERIA)]
    columns = [
        *("loglik", "loglik_se", "n_params", *PAPER_CRITERIA, *optional_columns[1:]),
        *("entropy", "smallest", "smallest_proportion", *ABSOLUTE_FIT_COLUMNS, "lr_p_value", "note"),
    ]
    return table[[name for name in columns if name in table]]


def _create_record(row: EnumerationRow) -> dict[str, Any]:
    if (fit := row.fit) is None:
        return {"loglik": np.nan, "note": row.note}
    smallest = fit.count_rows()[: fit.n_clusters].min()
    record = {name: getattr(fit, name) for name in ("loglik", "n_params", *PAPER_CRITERIA, "entropy")}
    record |= {"smallest": smallest, "smallest_proportion": smallest / fit.total_weight}
    if fit.loglik_se:
        record["loglik_se"] = fit.loglik_se
    if fit.weight_kind == "sampling":
        record |= {f"design_{name}": fit.compute_design_criterion(name) for name in PAPER_CRITERIA}
    notes = ["Not converged."] * (not fit.converged) + ["Not identified."] * (fit.is_identified is False)
    notes += ["Independent restarts disagreed on the optimum."] * fit.disputed
    notes += ["The log-likelihood is a pseudo-likelihood."] * (fit.loglik != fit.ranked_loglik)
    if (absolute_fit := fit.absolute_fit) is not None:
        notes.append(absolute_fit.note)
        if not np.isnan(absolute_fit.g_squared):
            record |= {name: getattr(absolute_fit, name) for name in ABSOLUTE_FIT_COLUMNS}
    return record | {"note": " ".join(filter(None, notes))}
