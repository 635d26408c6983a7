"""The result of `select`."""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Advice, Message
from mixzoo.core.serialization import Saveable, write_archive
from mixzoo.core.validation import RandomState
from mixzoo.inference.bayes.posterior import Posterior
from mixzoo.inference.criteria import CRITERION_NAMES
from mixzoo.inference.results import Fit
from mixzoo.inference.selection.enumeration import EnumerationRow, search_candidates, tabulate_enumeration
from mixzoo.inference.selection.explanation import explain_choice
from mixzoo.inference.selection.table import (
    add_missing_criteria,
    find_best_index,
    find_unidentified,
    format_note,
    get_ranking_column,
    is_largest,
)
from mixzoo.inference.summary import Summarized, Summary

INTERRUPTED_WARNING = "The selection was interrupted. Its table has the candidates that were finished."
MAX_SUMMARY_ROWS = 20  # of a longer table, the summary shows half as many
UNSHOWN_CRITERIA = {"sabic", "caic"}  # in the summary, unless they rank the candidates


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Summarized, Saveable, tag="selection"):
    """The result of `select`. `fits` has a `Fit` for each row of `table`, or None where it failed."""

    criterion: str
    candidates: pd.DataFrame
    fits: tuple[Fit | None, ...]
    options: dict[str, Any]  # of the call that reproduces it
    posteriors: tuple[Posterior | None, ...] = ()  # under the criterion "loo"
    is_interrupted: bool = False

    @property
    def table(self) -> pd.DataFrame:
        """A row per candidate, in the order given. `delta` is its criterion minus that of the best."""
        return add_missing_criteria(self.candidates, self.fits)

    @property
    def ranking_column(self) -> str:
        """The column of `table` that ranks the candidates: `criterion`, design-adjusted under sampling weights."""
        return get_ranking_column(self.candidates, self.criterion)

    @property
    def criterion_name(self) -> str:
        """That column's name in text."""
        name = CRITERION_NAMES.get(self.criterion, self.criterion.upper())
        return "design-adjusted " * (self.ranking_column != self.criterion) + name

    @property
    def best_index(self) -> int:
        """The row of `table` that holds `best`."""
        return find_best_index(self.candidates, self.criterion)

    @property
    def is_best_largest(self) -> bool:
        """Whether several numbers of clusters were tried and the best is the largest, so that more may fit better."""
        return is_largest(self.candidates, self.best_index)

    @property
    def best(self) -> Fit:
        """The fit with the lowest criterion. One that is not identified is chosen only if no other was fitted."""
        best = self.fits[self.best_index]
        assert best is not None
        return best

    @property
    def posterior(self) -> Posterior:
        """The posterior of the best candidate, under the criterion ``"loo"``."""
        if not self.posteriors:
            call = Advice("select(..., criterion='loo')", "--criterion loo")
            raise MixzooError(t"Only {call} samples posteriors.", parameter="criterion", value=self.criterion)
        return cast(Posterior, self.posteriors[self.best_index])

    @property
    def explanation(self) -> str:
        """The choice in words, with the margins over other numbers of clusters and other models."""
        table = self.candidates[~find_unidentified(self.candidates) | (self.candidates.index == self.best_index)]
        scores = table[self.ranking_column].dropna().sort_values(kind="stable")
        ranked = [(fit.model, score) for index, score in scores.items() if (fit := self.fits[index])]
        return explain_choice(ranked, self.criterion_name)

    def enumerate_classes(
        self,
        n_replicates: int = 0,
        *,
        model: str | None = None,
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> pd.DataFrame:
        """The class enumeration table of one model, with a row for each number of clusters.

        Candidates that were only screened get the full search first, which does not change `table` or `best`.

        Parameters
        ----------
        n_replicates
            If positive, `lr_p_value` is that of `lr_test`, of one cluster fewer against the row's number.
        model
            A name in the column `model` of `table`; by default that of `best`.
        random_state
            For the test; by default the selection's.
        """
        model = self.best.model.name if model is None else model
        if model not in self._enumerations:
            self._enumerations[model] = search_candidates(self, model, n_jobs)
        random_state = self.options["random_state"] if random_state is None else random_state
        table = tabulate_enumeration(self._enumerations[model], n_replicates, random_state, n_jobs)
        table.attrs["model"] = model
        return table

    @cached_property
    def _enumerations(self) -> dict[str, dict[int, EnumerationRow]]:
        """The fully searched candidates, by model."""
        return {}

    def rename_clusters(self, names: Sequence[Hashable] | Mapping[Hashable, Hashable]) -> Selection:
        """A copy in which `Fit.rename_clusters` is applied to `best`."""
        return self._replace_best(self.best.rename_clusters(names))

    def reorder_clusters(self, order: Sequence[Hashable]) -> Selection:
        """A copy in which `Fit.reorder_clusters` is applied to `best`."""
        return self._replace_best(self.best.reorder_clusters(order))

    def _replace_best(self, best: Fit) -> Selection:
        selection = replace(self, fits=tuple(best if fit is self.best else fit for fit in self.fits))
        selection._enumerations.update(self._enumerations)
        return selection

    def describe_search(self) -> list[str]:
        """Sentences that say whether the selection was interrupted, and how many candidates were only screened."""
        sentences = [INTERRUPTED_WARNING] * self.is_interrupted
        if "screened" in self.candidates:
            count = f"{self.candidates['screened'].sum()} of {len(self.fits)} candidates"
            sentences.append(f"{count} were only screened: after a short search, their likelihoods may be too low.")
        return sentences

    def summary(self) -> Summary:
        return self._summarize(self.best.summary())

    def format_overview(self) -> Summary:
        return self._summarize(self.best.format_overview())

    def _summarize(self, best_summary: Summary) -> Summary:
        table, notes = self.table, list[str](self.describe_search())
        if len(table) > MAX_SUMMARY_ROWS:
            ranked = table.assign(is_last=find_unidentified(table) | table["delta"].isna())
            table = table.loc[ranked.sort_values(["is_last", "delta"]).index[: MAX_SUMMARY_ROWS // 2]]
            location = Advice(".table", "selection.csv")
            notes.insert(
                0, Message(t"These are the best {len(table)} of {len(ranked)} candidates; {location} has all.")
            )
        shown = table.drop(columns=["note", *UNSHOWN_CRITERIA - {self.criterion}])
        shown = shown.map(lambda x: f"{x:.2f}" if isinstance(x, float) else x)
        for name in ("n_params", "smallest", "reached_best"):
            shown[name] = table[name].map("{:.0f}".format)
        if "screened" in table:
            shown["screened"] = np.where(table["screened"], "yes", "no")
        shown[""] = np.where(table.index == self.best_index, "<- best", "")
        shown = shown.replace("nan", "-").fillna("-").reset_index(drop=True)
        notes += [format_note(row.model, row.n_clusters, row.note) for row in table.itertuples() if row.note]
        title = f"Candidates compared by {self.criterion_name} (lower is better)"
        return Summary(title, shown, *notes, self.explanation, "", best_summary)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table and every fit to one netCDF file, for `load`."""
        fits = tuple(fit and fit.with_stored_results(has_standard_errors=fit is self.best) for fit in self.fits)
        write_archive(replace(self, fits=fits), path)
