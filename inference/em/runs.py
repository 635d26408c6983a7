"""The results of a batch of EM runs."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import FitError
from mixzoo.inference.em.steps import EMState
from mixzoo.inference.weighted_data import EMBEDDING_PREFIX
from mixzoo.models.parameters.batch import ParameterBatch

MAX_STORED_BYTES = 4e6  # of parameters; above it, `discard_params` keeps only those of the best runs
MIN_STORED_RUNS = 12
# Of the runs that do not start from another run's solution. Saved files store these names in `Fit.starts`.
INDEPENDENT_KINDS = ("k-means", "seeds", "random", "hierarchical", "angles", "init", "labels")


def find_independent_starts(kinds: Array) -> Array:
    """Whether each run of `kinds` is an independent start."""
    return np.array([kind in INDEPENDENT_KINDS or kind.startswith(EMBEDDING_PREFIX) for kind in kinds.tolist()], bool)


@dataclass(frozen=True, eq=False)
class Runs:
    """The final state of each run. Every field but `param_batch` is an array with one entry per run.

    Attributes
    ----------
    param_batch, has_params
        The parameters of the runs where `has_params` is set. The others cannot be selected or continued.
    loglik, objective
        As in `EMState`. A degenerate run has NaN and -inf.
    status
        "converged", "max_iter", "abandoned" (pruned), "degenerate", or "screening" (on a subsample or surrogate).
    kind
        The initialization or perturbation that started the run.
    best_not_replicated
        Whether the run belongs to a search in which only one restart reached the best objective.
    continued_objective
        For a screening run, the objective that its optimum reached on the full problem; otherwise -inf.
    """

    param_batch: ParameterBatch
    has_params: Array
    loglik: Array
    objective: Array
    n_iter: Array
    status: Array
    kind: Array
    best_not_replicated: Array
    continued_objective: Array

    def __len__(self) -> int:
        return len(self.objective)

    @classmethod
    def from_state(cls, state: EMState, n_iter: int, status: Any, kind: Array) -> Runs:
        is_valid = np.isfinite(state.objective)
        return cls(
            state.param_batch,
            np.ones_like(is_valid),
            np.where(is_valid, state.loglik, np.nan),
            state.objective,
            np.full(len(kind), n_iter),
            np.where(is_valid, status, "degenerate"),
            kind,
            np.zeros_like(is_valid),
            np.full(len(kind), -np.inf),
        )

    @classmethod
    def concatenate(cls, batches: Sequence[Runs]) -> Runs:
        if len(batches) == 1:
            return batches[0]
        arrays = (np.concatenate([getattr(runs, name) for runs in batches]) for name in _ARRAY_FIELDS)
        return cls(ParameterBatch.join([runs.param_batch for runs in batches]), *arrays)

    @classmethod
    def merge(cls, batches: Sequence[Runs], indices: Sequence[Array]) -> Runs:
        """The runs of all `batches` in their original order, given the original `indices` of each batch."""
        return cls.concatenate(batches).take(np.argsort(np.concatenate(indices)))

    def take(self, indices: Any) -> Runs:
        param_indices = (self.has_params.cumsum() - 1)[indices][self.has_params[indices]]
        arrays = (getattr(self, name)[indices] for name in _ARRAY_FIELDS)
        return Runs(self.param_batch.take(param_indices), *arrays)

    def put(self, indices: Array, continued: Runs) -> Runs:
        """A copy with the runs at `indices` replaced by their continuations. Iteration counts accumulate."""
        order = np.arange(len(self))
        order[indices] = len(self) + np.arange(len(continued))
        continued = replace(continued, n_iter=self.n_iter[indices] + continued.n_iter - 1)
        return Runs.concatenate([self, continued]).take(order)

    def record_continuation(self, objectives: Array | float, continued_objectives: Array, tolerance: float) -> Runs:
        """Give each run within `tolerance` of one of `objectives` the matching entry of `continued_objectives`."""
        is_same = abs(np.maximum(self.objective, self.continued_objective)[:, np.newaxis] - objectives) < tolerance
        return replace(self, continued_objective=np.where(is_same, continued_objectives, -np.inf).max(axis=1))

    def as_screening_history(self, continued: Runs) -> Runs:
        """These runs without their values and parameters, which are not comparable with those of `continued`."""
        return replace(
            self,
            param_batch=continued.param_batch.take(slice(0)),
            has_params=np.zeros(len(self), bool),
            loglik=np.full(len(self), np.nan),
            objective=np.full(len(self), -np.inf),
            status=np.where(self.status == "degenerate", "degenerate", "screening"),
        )

    def discard_params(self) -> Runs:
        """Above `MAX_STORED_BYTES`, keep the parameters of only the best runs and the best distinct optima."""
        if len(self.param_batch) <= MIN_STORED_RUNS or self.param_batch.nbytes <= MAX_STORED_BYTES:
            return self
        max_count = int(MAX_STORED_BYTES / self.param_batch.nbytes * len(self.param_batch))
        has_params = np.zeros_like(self.has_params)
        has_params[self.get_best_indices(max(max_count, MIN_STORED_RUNS), 0.1)] = True
        has_params[self.get_best_indices(8, 0)] = True
        return replace(self, param_batch=self.param_batch.take(has_params[self.has_params]), has_params=has_params)

    @property
    def eligible_objectives(self) -> Array:
        """The objectives, with -inf for the runs whose parameters were discarded."""
        return np.where(self.has_params, self.objective, -np.inf)

    @property
    def best_index(self) -> int:
        return int(self.eligible_objectives.argmax())

    @property
    def best_objective(self) -> float:
        return float(self.eligible_objectives.max())

    def get_best_indices(self, max_count: int, min_difference: float) -> Array:
        """The eligible runs, best first, omitting any that is within `min_difference` of the next better one."""
        order = np.argsort(-self.objective, kind="stable")
        order = order[np.isfinite(self.eligible_objectives[order])]
        return order[np.diff(-self.objective[order], prepend=-np.inf) >= min_difference][:max_count]

    def get_best_params(self) -> ParameterBatch:
        """The parameters of the best run, as a batch of one."""
        return self.take([self.best_index]).param_batch

    def select_best_run(self, n_clusters: int) -> Runs:
        """The best run alone. Raises `FitError` if every run is degenerate."""
        if not np.isfinite(self.best_objective):
            raise FitError(
                f"Every one of {len(self)} starts with {n_clusters} cluster(s) ended with an empty or collapsed"
                " cluster. Use fewer clusters, or a family with fewer parameters."
            )
        return self.take([self.best_index])


_ARRAY_FIELDS = tuple(field.name for field in fields(Runs)[1:])
