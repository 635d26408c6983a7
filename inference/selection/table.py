"""The table of a selection: a row for each candidate, its ranking and its notes."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.messages import Advice, Message
from mixzoo.inference.criteria import CRITERIA
from mixzoo.inference.results import Fit
from mixzoo.models.mixture import Mixture

MONTE_CARLO_NOTE = "within Monte Carlo error of the best"
LARGEST_TRIED_NOTE = "the best number of clusters is the largest tried; try more clusters"


def create_table_row(mixture: Mixture, result: Fit | str) -> dict[str, Any]:
    row = {"model": mixture.name, "n_clusters": mixture.n_clusters}
    if isinstance(result, str):
        return row | {"note": str(result)}
    return row | {
        **{name: getattr(result, name) for name in ("loglik", "loglik_se", "n_params", "entropy", *CRITERIA)},
        "smallest": result.count_rows()[: result.n_clusters].min(),
        "reached_best": result.count_independent_starts()[0],
        "note": "" if result.converged else "not converged",
    }


def finalize_table(table: pd.DataFrame, fits: Sequence[Fit | None], criterion: str) -> pd.DataFrame:
    """Add `identified`, `delta` and the notes that depend on the ranking, and order the columns."""
    for index, fit in enumerate(fits):
        if fit and fit.identification and fit.is_identified is False:
            table["identified"] = [candidate and candidate.is_identified for candidate in fits]
            _append_note(table, [index], fit.identification.describe())
    best_index, scores = find_best_index(table, criterion), table[get_ranking_column(table, criterion)]
    table["delta"] = scores - scores[best_index]
    if is_largest(table, best_index):
        _append_note(table, [best_index], LARGEST_TRIED_NOTE)
    columns = [
        "model",
        "n_clusters",
        "loglik",
        "n_params",
        *CRITERIA,
        *table.columns.intersection(["cv", "loo", "p_loo", f"design_{criterion}"]),
        "delta",
        *table.columns.intersection(["delta_se"]),
        "entropy",
        "smallest",
        "reached_best",
        *["screened"] * bool(table["screened"].any()),
        *table.columns.intersection(["identified"]),
        "note",
    ]
    if (table["loglik_se"] > 0).any():
        columns.insert(3, "loglik_se")
        # The margin is two standard errors, and a criterion is twice a log-likelihood.
        margin = 4 * np.hypot(table["loglik_se"], table["loglik_se"][best_index])
        is_close = table["delta"].between(0, margin, "left") & (table.index != best_index)
        _append_note(table, table.index[is_close], MONTE_CARLO_NOTE)
    return table[columns]


def add_missing_criteria(table: pd.DataFrame, fits: Sequence[Fit | None]) -> pd.DataFrame:
    """A copy of `table` with the criteria that a file from an earlier version lacks."""
    table = table.copy()
    for previous, name in pairwise(CRITERIA):
        if name not in table:
            values = [getattr(fit, name) if fit else np.nan for fit in fits]
            table.insert(table.columns.get_loc(previous) + 1, name, values)
    return table


def format_note(model_name: str, n_clusters: int, note: str) -> Message:
    advice = Advice("; raise n_particles to distinguish them", "") if str(note).endswith(MONTE_CARLO_NOTE) else ""
    return Message(t"{model_name} with {n_clusters}: {note}{advice}")


def get_ranking_column(table: pd.DataFrame, criterion: str) -> str:
    return f"design_{criterion}" if f"design_{criterion}" in table else criterion


def find_best_index(table: pd.DataFrame, criterion: str) -> int:
    scores = table[get_ranking_column(table, criterion)]
    eligible_scores = scores.mask(find_unidentified(table))
    return int((eligible_scores if eligible_scores.notna().any() else scores).idxmin())


def find_unidentified(table: pd.DataFrame) -> pd.Series:
    """Whether each candidate in a selection's table is known not to be identified."""
    return table["identified"].eq(False) if "identified" in table else pd.Series(False, table.index)


def is_largest(table: pd.DataFrame, index: int) -> bool:
    return bool(table["n_clusters"][index] == table["n_clusters"].max() > table["n_clusters"].min())


def _append_note(table: pd.DataFrame, indices: Iterable[int], note: str) -> None:
    for index in indices:
        table.loc[index, "note"] = "; ".join(filter(None, [table.loc[index, "note"], note]))
