"""Fitting the candidates of a selection as one job, with effort in proportion to their probabilities of winning.

1. Every candidate is screened: short runs from the solutions of its neighbours, which are the same family with fewer
   clusters and the other families with as many. A run that cannot overtake the best candidate is pruned.
2. The contenders, which a better optimum could make the best, have their solutions perturbed.
3. Those that are then close to the best share a budget for the search of `fit`.

A small job gives that search to every candidate instead, the most promising first, until it has spent its budget.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from mixzoo.core.errors import FitError
from mixzoo.core.threads import use_threads
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.fitter import Fitter
from mixzoo.inference.parallel import numeric_context, start_tasks
from mixzoo.inference.progress import begin_progress_stage, update_progress
from mixzoo.inference.results import CRITERIA, Fit
from mixzoo.inference.search.config import DEFAULT_CONFIG, SearchConfig
from mixzoo.models.mixture import Mixture

SCREENING_CONFIG = replace(DEFAULT_CONFIG, max_failed_rounds=0, max_restarts=1, max_start_batches=2)
FOLLOWER_CONFIG = replace(SCREENING_CONFIG, start_count=0)  # for a family after the first, at a number of clusters
CONTENDER_CONFIG = replace(
    DEFAULT_CONFIG, max_failed_rounds=1, max_restarts=1, max_start_batches=2, start_count=3, batch_sizes=(6, 6)
)
MAX_CONTENDERS = 6
MAX_PROMISING_DELTA = 3  # the relative delta up to which a follower also starts from its own smaller fit
MAX_SMALL_JOB_SIZE = 24  # candidates
SMALL_JOB_COST = 2e7  # in the units of `SearchConfig`


class Candidate(NamedTuple):
    mixture: Mixture
    dataset_index: int  # candidates of one family use the same encoded data
    is_optional: bool = False  # whether it was not requested by name, so that the job may omit it


def list_candidates(datasets: Sequence[EncodedData], cluster_counts: Sequence[int], offset: int = 0) -> list[Candidate]:
    """Each model with each number of clusters. `datasets` are alternatives, whose indices start at `offset`."""
    return [
        Candidate(replace(dataset.mixture, n_clusters=count), offset + index, is_optional=len(datasets) > 1)
        for index, dataset in enumerate(datasets)
        for count in cluster_counts
    ]


@dataclass
class SelectionJob:
    """After `run`, `results` has the fit or the error message of each finished candidate, by its index."""

    candidates: Sequence[Candidate]
    datasets: Sequence[EncodedData]
    fitter: Fitter
    criterion: str
    needs_table: bool = True  # whether the candidates that lose are of interest too
    results: dict[int, Fit | str] = field(default_factory=dict)
    searched_indices: set[int] = field(default_factory=set)  # of the candidates that had the full search
    scores: dict[int, float] = field(default_factory=dict)  # the criterion of each candidate that can win
    cost: float = 0.0

    def run(self) -> None:
        indices = range(len(self.candidates))
        # Only an information criterion is known after screening; `n_init` and `tol=0` prescribe the search.
        is_prescribed = self.fitter.n_init is not None or self.fitter.method_options.get("tol") == 0
        if is_prescribed or self.criterion not in CRITERIA or len(indices) == 1:
            return self._search(dict.fromkeys(indices, DEFAULT_CONFIG), "Comparing candidates")
        self.screen()
        is_small = self.needs_table and len(indices) <= MAX_SMALL_JOB_SIZE and self.cost < SMALL_JOB_COST
        if not is_small:
            contenders = [index for index in self._rank_unsearched() if self._compute_relative_delta(index) < 1]
            self._search(dict.fromkeys(contenders[:MAX_CONTENDERS], CONTENDER_CONFIG), "Improving the contenders")
            probabilities = softmax(-np.array([*self.scores.values(), 1e300]) / 2)
            configs = {
                index: replace(DEFAULT_CONFIG, budget=probability * DEFAULT_CONFIG.budget / 2)
                for index, probability in zip(self.scores, probabilities, strict=False)
                if probability > probabilities.max() / 3 and index not in self.searched_indices
            }
            self._search(configs, "Searching the best candidates")
        remaining = self._rank_unsearched() if is_small or not self.scores else []
        begin_progress_stage("Searching the candidates", len(remaining))
        for index in remaining:
            if self.cost < SMALL_JOB_COST or self._compute_relative_delta(index) < 1 or not self.scores:
                self._search({index: DEFAULT_CONFIG})
        # A search can fail or lower a likelihood, which may leave a screened candidate as the best.
        while self.scores and self._best_index not in self.searched_indices:
            self._search({self._best_index: DEFAULT_CONFIG}, "Searching the best candidate")

    @property
    def _best_index(self) -> int:
        return min(self.scores, key=self.scores.__getitem__)

    def screen(self) -> None:
        """Screen the candidates in order of their numbers of clusters, beginning each number with the best family."""
        latest_indices: dict[int, int] = {}  # of the fitted candidates, by dataset
        leading_dataset = 0
        begin_progress_stage("Screening candidates", len(self.candidates))
        with numeric_context(), use_threads(self.fitter.n_jobs):
            for n_clusters in sorted({candidate.mixture.n_clusters for candidate in self.candidates}):
                indices = [i for i, (mixture, *_) in enumerate(self.candidates) if mixture.n_clusters == n_clusters]
                indices.sort(key=lambda index: self.candidates[index].dataset_index != leading_dataset)
                leader: Fit | None = None
                for index in indices:
                    candidate = self.candidates[index]
                    previous_index = latest_indices.get(candidate.dataset_index, -1)
                    if leader and candidate.is_optional and self._is_past_optimum(candidate, previous_index):
                        update_progress(1)
                        continue
                    is_promising = not leader or self._compute_relative_delta(previous_index) < MAX_PROMISING_DELTA
                    previous = self.results.get(previous_index) if is_promising else None
                    neighbours = [fit for fit in (leader, previous) if isinstance(fit, Fit)]
                    fitter = replace(self.fitter, config=FOLLOWER_CONFIG if leader else SCREENING_CONFIG, n_jobs=1)
                    # Only EM's objective is -BIC / 2, and only without sampling weights.
                    is_prunable = leader and (self.criterion, leader.method, leader.design_effect) == ("bic", "em", 1)
                    threshold = -min(self.scores.values(), default=np.inf) / 2 if is_prunable else -np.inf
                    result = _fit_candidate(fitter, candidate, neighbours, threshold, self.datasets)
                    self._record(index, result, is_full_search=n_clusters == 1)
                    if isinstance(result, Fit):
                        latest_indices[candidate.dataset_index] = index
                        if leader is None or result.bic < leader.bic:
                            leader, leading_dataset = result, candidate.dataset_index
        self._remove_omitted_candidates()

    def _is_past_optimum(self, candidate: Candidate, previous_index: int) -> bool:
        """Whether `candidate` has two clusters more than the best, and its model's criterion is already rising."""
        if not self.scores or candidate.mixture.n_clusters < self.candidates[self._best_index].mixture.n_clusters + 2:
            return False
        scores = [s for i, s in self.scores.items() if self.candidates[i].dataset_index == candidate.dataset_index]
        is_rising = self.scores.get(previous_index, np.inf) > min(scores, default=0)
        return is_rising and self._compute_relative_delta(previous_index) > 1

    def _remove_omitted_candidates(self) -> None:
        new_indices = {index: new_index for new_index, index in enumerate(sorted(self.results))}
        self.candidates = [self.candidates[index] for index in new_indices]
        self.results = {new_indices[index]: result for index, result in self.results.items()}
        self.scores = {new_indices[index]: score for index, score in self.scores.items()}
        self.searched_indices = {new_indices[index] for index in self.searched_indices}

    def _search(self, configs: dict[int, SearchConfig], title: str = "") -> None:
        """Search the candidates that `configs` names, in parallel, from their own solutions and from the best one."""
        n_jobs = self.fitter.n_jobs if len(configs) == 1 else 1
        best = [self.results[self._best_index]] if self.scores else []
        tasks = []
        for index, config in configs.items():
            fitter = replace(self.fitter, config=config, n_jobs=n_jobs)
            candidate, fits = self.candidates[index], dict.fromkeys([self.results.get(index), *best])
            neighbours = [f for f in fits if isinstance(f, Fit) and f.n_clusters <= candidate.mixture.n_clusters]
            tasks.append(partial(_fit_candidate, fitter, candidate, neighbours, -np.inf))
        if title:
            begin_progress_stage(title, len(tasks))
        results = start_tasks(tasks, self.datasets, self.fitter.n_jobs)
        for (index, config), result in zip(configs.items(), results, strict=True):
            self._record(index, result, is_full_search=config is not CONTENDER_CONFIG)

    def _record(self, index: int, result: Fit | str, is_full_search: bool) -> None:
        update_progress(1)
        # If the full search fails, the screened run was about to degenerate too: it was one of the starts.
        if isinstance(result, Fit) or is_full_search or index not in self.results:
            self.scores.pop(index, None)
            self.results[index] = result
        if is_full_search:
            self.searched_indices.add(index)
        if isinstance(result, Fit):
            problem = self.datasets[self.candidates[index].dataset_index].to_weighted_data(result.n_clusters, None)
            self.cost += DEFAULT_CONFIG.compute_cost(problem, result.run_history["n_iter"].sum())
            if result.is_identified is not False and self.criterion in CRITERIA:
                self.scores[index] = result.compute_design_criterion(self.criterion)

    def _compute_relative_delta(self, index: int) -> float:
        """The criterion's excess over the best, relative to the penalty for one cluster.

        A local optimum typically wastes a cluster, which costs about that penalty.
        """
        fit = self.results.get(index)
        if not isinstance(fit, Fit) or index not in self.scores:
            return np.inf
        penalty = (1 + fit.n_params / fit.n_clusters) * np.log(1 + fit.n_obs)
        return float((self.scores[index] - min(self.scores.values())) / penalty)

    def _rank_unsearched(self) -> list[int]:
        return sorted(self.results.keys() - self.searched_indices, key=self._compute_relative_delta)


def _fit_candidate(
    fitter: Fitter, candidate: Candidate, neighbours: Sequence[Fit], threshold: float, datasets: Sequence[EncodedData]
) -> Fit | str:
    """The fit without its data, which a worker need not send back; or the error message."""
    try:
        dataset = datasets[candidate.dataset_index]
        memberships = [fit.memberships[:, : fit.n_clusters] for fit in neighbours]
        return replace(fitter.fit(candidate.mixture, dataset, None, memberships, threshold), training_data=None)
    except FitError as error:
        return error.message
