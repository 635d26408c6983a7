"""The candidates of a selection on a subsample, continued on all partitions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mixzoo.core.errors import FitError
from mixzoo.inference.criteria import compute_penalty
from mixzoo.inference.partitioned.fitting import PartitionFitter
from mixzoo.inference.progress import begin_progress_stage, update_progress
from mixzoo.inference.results import Fit


@dataclass
class ContinuationJob:
    """After `run`, `results` has the fit or the error message of each finished candidate, by its index.

    Attributes
    ----------
    fits
        Those to the subsample, with None for a candidate that failed.
    searched_indices
        The candidates that had the full search on the subsample. `run` removes those that it prunes, and adds a best.
    """

    fitter: PartitionFitter
    fits: Sequence[Fit | None]
    searched_indices: set[int]
    criterion: str
    results: dict[int, Fit | str] = field(default_factory=dict)
    scores: dict[int, float] = field(default_factory=dict)  # the criterion of each candidate that can win

    def run(self) -> None:
        """Continue the candidates in the order that their criteria on all rows are expected to have."""
        fits = {index: fit for index, fit in enumerate(self.fits) if fit is not None}
        begin_progress_stage("Fitting the candidates to all rows", len(fits))
        for index in sorted(fits, key=lambda index: self._predict_score(fits[index])):
            self._continue(index, fits[index])
            update_progress(1)
        # All the rows can show clusters that the subsample does not, so the best is challenged by its next larger.
        challenged_indices = set[int]()
        while self.scores and (best_index := min(self.scores, key=self.scores.__getitem__)) not in challenged_indices:
            challenged_indices.add(best_index)
            best = self._get_fit(best_index)
            larger_indices = [
                index
                for index, fit in fits.items()
                if fit.training_data is fits[best_index].training_data and fit.n_clusters > best.n_clusters
            ]
            if larger_indices and not best.options.get("labels"):
                index = min(larger_indices, key=lambda index: fits[index].n_clusters)
                self._continue(index, fits[index], best)

    def _predict_score(self, fit: Fit) -> float:
        """The criterion on all rows. On its subsample, the deviance of `fit` is too low by about `n_params`."""
        row_count = sum(self.fitter.source.observation_counts)
        deviance = getattr(fit, self.criterion) - compute_penalty(self.criterion, fit.n_params, fit.n_obs)
        penalty = compute_penalty(self.criterion, fit.n_params, row_count)
        return float((deviance + fit.n_params) * row_count / len(fit.index) + penalty)

    def _get_fit(self, index: int) -> Fit:
        fit = self.results[index]
        assert isinstance(fit, Fit)
        return fit

    def _continue(self, index: int, fit: Fit, smaller: Fit | None = None) -> None:
        try:
            result = self.fitter.continue_fit(fit, self._compute_threshold(fit), smaller)
        except FitError as error:
            self.results.setdefault(index, error.message)
            return
        if isinstance(previous := self.results.get(index), Fit) and previous.bic <= result.bic:
            return
        self.results[index] = result
        if result.is_identified is not False:
            self.scores[index] = result.compute_design_criterion(self.criterion)
        if not result.converged and "abandoned" in result.run_history["status"]:
            self.searched_indices.discard(index)
        elif self.scores and index == min(self.scores, key=self.scores.__getitem__):
            self.searched_indices.add(index)

    def _compute_threshold(self, fit: Fit) -> float | None:
        """The objective of EM below which `fit` cannot be the best. ICL is at least BIC."""
        fitter = self.fitter.fitter
        if (
            not self.scores
            or fitter.n_init is not None
            or fitter.method != "em"
            or fitter.method_options.get("tol") == 0
        ):
            return None
        best = self._get_fit(min(self.scores, key=self.scores.__getitem__))
        penalty = compute_penalty(self.criterion, fit.n_params, best.n_obs)
        loglik = (penalty - min(self.scores.values())) * best.design_effect / 2
        complexity = fit.blocks.compute_complexity(fit.param_batch)
        return float(np.ravel(loglik - complexity * math.log(best.n_obs) / 2)[0])
