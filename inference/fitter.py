"""The steps from encoded data to a `Fit`, which `fit`, `select` and the resampling methods share."""

import contextlib
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, FitError, MixzooError
from mixzoo.core.messages import Advice, Argument
from mixzoo.core.threads import use_threads
from mixzoo.core.validation import RandomState, resolve_seed, validate_choice, validate_integer
from mixzoo.datasets.tables.blocks import align_to_rows
from mixzoo.inference.em.em import CEM, EM
from mixzoo.inference.em.fixed_point import FixedPoint, evaluate_selection_model
from mixzoo.inference.em.runs import Runs
from mixzoo.inference.em.sem import SEM
from mixzoo.inference.em.steps import run_e_step
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.groups.search import has_grouped_params, search_groups
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.results import Fit
from mixzoo.inference.search.config import DEFAULT_CONFIG, SearchConfig
from mixzoo.inference.search.multistart import Search
from mixzoo.inference.search.perturbation import Perturber
from mixzoo.inference.uncertainty.diagnostics import diagnose_fit
from mixzoo.inference.uncertainty.identification import check_identification
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.distribution import Distribution, is_unlabelled
from mixzoo.models.e_steps.scoring import LabelConstraints
from mixzoo.models.mixture import Mixture

METHODS = {"em": EM, "cem": CEM, "sem": SEM}
MIN_ROWS_FOR_THREADS_ONLY = 100_000  # from which the restarts, on a subsample, take less time than starting processes
CONVERGENCE_ADVICE = Advice("raise max_iter", "try another --seed, or fewer --clusters")


@dataclass(frozen=True)
class Fitter:
    """The validated options of `fit`, and its steps from encoded data to a `Fit`."""

    method: str
    method_options: dict[str, Any]  # `max_iter` and `tol`, where given
    n_init: int | None
    n_jobs: int | None
    seed: int
    has_pseudo_likelihood: bool = False  # set by `select_algorithm`
    config: SearchConfig = DEFAULT_CONFIG

    @classmethod
    def from_options(
        cls,
        method: str = "em",
        n_init: int | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> Fitter:
        options: dict[str, Any] = {}
        if max_iter is not None:
            options["max_iter"] = validate_integer("max_iter", max_iter, 1)
        if tol is not None:
            if not isinstance(tol, numbers.Real) or not 0 <= tol < np.inf:
                raise MixzooError(t"{Argument('tol')} must be a number, 0 or more, not {tol!r}.", value=tol)
            options["tol"] = float(tol)
        if n_init is not None:
            n_init = validate_integer("n_init", n_init, 1, 100_000)
        if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
            raise MixzooError(
                t"{Argument('n_jobs')} must be a number of workers, or -1 for every core, not {n_jobs!r}.", value=n_jobs
            )
        return cls(validate_choice("method", method, METHODS), options, n_init, n_jobs, resolve_seed(random_state))

    @property
    def search(self) -> Search:
        method_class = FixedPoint if self.has_pseudo_likelihood else METHODS[self.method]
        config = self.config.limit_failed_rounds() if self.has_pseudo_likelihood else self.config  # runs are not pruned
        return Search(method_class(**self.method_options), config, self.n_init, self.n_jobs)

    def get_call_options(self, training_data: EncodedData) -> dict[str, Any]:
        """The keyword arguments that reproduce a fit. None stands for a default, and True for an array."""
        options = {"method": self.method if self.method != "em" else None, "n_init": self.n_init, **self.method_options}
        return options | training_data.get_given_arguments() | {"random_state": self.seed}

    def select_algorithm(self, problem: WeightedData) -> Fitter:
        """A copy that uses SEM if exact EM is infeasible, and fixed-point iteration for a pseudo-likelihood."""
        method = "sem" if np.isinf(problem.iteration_cost) else self.method
        if problem.has_pseudo_likelihood and method != "em":
            raise MixzooError(
                t"This family has no likelihood, so it needs fixed-point iteration: {Argument('method', 'em')}.",
                value=method,
            )
        return replace(self, method=method, has_pseudo_likelihood=problem.has_pseudo_likelihood)

    def fit(
        self,
        mixture: Mixture,
        training_data: EncodedData,
        init: Any = None,
        neighbours: Sequence[Array] = (),
        threshold: float = -np.inf,
    ) -> Fit:
        """`neighbours` are other fits' memberships (row, cluster) to start from; `threshold` is as in `Search`."""
        constraints = training_data.get_label_constraints(mixture.n_clusters)
        problem = training_data.to_weighted_data(mixture.n_clusters, constraints)
        memberships = None if init is None else _encode_initial_labels(training_data, problem, init)
        with numeric_context(), use_threads(self.n_jobs):
            fitter, rng = self.select_algorithm(problem), np.random.default_rng(self.seed)
            if len(problem) >= MIN_ROWS_FOR_THREADS_ONLY and self.n_init is None and problem.max_segment_count > 1:
                fitter = replace(fitter, n_jobs=1)
            if memberships is None:
                solutions = [values[training_data.unique_rows.unique_indices].T for values in neighbours]
                warm_starts = Perturber(problem, rng).sample_warm_starts(solutions) if solutions else None
                search = replace(fitter.search, warm_starts=warm_starts, threshold=threshold)
                runs = search_groups(search, problem, rng) if has_grouped_params(problem) else search.run(problem, rng)
            else:
                runs = fitter.search.run(problem, rng, (memberships[np.newaxis], np.array(["init"])))
            return fitter.build_fit(mixture, training_data, constraints, runs, problem)

    def fit_with_repeated_clusters(self, mixture: Mixture, training_data: EncodedData, cause: FitError) -> Fit:
        """Fit as many clusters as possible and repeat them to reach `mixture.n_clusters`, or else raise `cause`."""
        for n_clusters in range(mixture.n_clusters - 1, 0, -1):
            with contextlib.suppress(FitError):
                smaller_fit = self.fit(replace(mixture, n_clusters=n_clusters), training_data)
                param_batch = smaller_fit.param_batch.repeat_clusters(mixture.n_clusters)
                with numeric_context():
                    state = run_e_step(training_data.to_weighted_data(mixture.n_clusters, None), param_batch)
                    runs = Runs.from_state(state, 1, "converged", np.array(["repeat"]))
                    return self.build_fit(mixture, training_data, None, runs)
        raise cause

    def build_fit(
        self,
        mixture: Mixture,
        training_data: EncodedData,
        constraints: LabelConstraints | None,
        runs: Runs,
        problem: WeightedData | None = None,
    ) -> Fit:
        """The `Fit` of the best of `runs`, with its clusters sorted and a last E step on every input row.

        `problem` is the one that was searched, whose prepared data are then reused.
        """
        best_run = runs.select_best_run(mixture.n_clusters)
        order = order_clusters_by_weight(best_run.param_batch.weights[0], constraints)
        param_batch = best_run.param_batch.reorder(order[np.newaxis])
        clusters = training_data.get_cluster_names(mixture.n_clusters)
        distribution = Distribution(training_data.blocks, param_batch, clusters)
        has_weight, unique_rows = training_data.weights > 0, training_data.unique_rows
        problem = problem or training_data.to_weighted_data(mixture.n_clusters, constraints)
        if has_weight.all() and (segment_count := problem.max_segment_count) > 1:
            scores = distribution.score_rows(
                problem.rows, problem.label_constraints, problem.prepared_data, segment_count
            )
            indices = slice(None) if len(problem) == len(has_weight) else unique_rows.inverse_indices
            logp, memberships, variances = (values[indices] for values in scores)
        else:
            logp, memberships, variances = distribution.evaluate(training_data.rows, constraints)
        loglik = selection_loglik = float(logp[has_weight] @ training_data.weights[has_weight])
        if self.has_pseudo_likelihood:
            selection_loglik = float(evaluate_selection_model(problem, param_batch).loglik[0])
        return Fit(
            training_data.blocks,
            param_batch,
            clusters,
            model=replace(training_data.mixture, n_clusters=mixture.n_clusters),
            method=self.method,
            random_state=self.seed,
            loglik=loglik,
            ranked_loglik=selection_loglik,
            loglik_se=float(np.sqrt(variances[unique_rows.unique_indices] @ unique_rows.counts**2)),
            n_iter=int(best_run.n_iter[0]),
            converged=bool(best_run.status[0] == "converged"),
            memberships=memberships,
            index=training_data.index,
            sample_weight=training_data.weights,
            run_history=self.tabulate_runs(runs),
            options=self.get_call_options(training_data),
            restarts_disagree=bool(runs.best_not_replicated.any()),
            weight_kind=training_data.weight_kind,
            design_effect=training_data.design_effect,
            structure=training_data.structure,
            problems=diagnose_fit(problem, param_batch),
            identification=check_identification(problem, param_batch),
            training_data=training_data,
        )

    def tabulate_runs(self, runs: Runs) -> dict[str, Array]:
        final_objectives = np.maximum(runs.objective, runs.continued_objective)
        return {
            "kind": runs.kind,
            "status": runs.status,
            "n_iter": runs.n_iter,
            "loglik": runs.loglik,
            "reached_best": final_objectives > runs.best_objective - 2 * self.search.method.optimum_tolerance,
        }


def order_clusters_by_weight(weights: Array, constraints: LabelConstraints | None) -> Array:
    """The cluster indices by decreasing weight. Only clusters that `constraints` do not distinguish are permuted."""
    if constraints is None:
        return np.argsort(-weights.round(9), kind="stable")
    groups, order = constraints.group_clusters(), np.arange(len(weights))
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        order[members] = members[order_clusters_by_weight(weights[members], None)]
    return order


def _encode_initial_labels(training_data: EncodedData, problem: WeightedData, init: Any) -> Array:
    """The weighted memberships (cluster, unique row) of `init`, which has a label for each input row."""
    has_weight = training_data.weights > 0
    labels = align_to_rows("init", init, training_data.index)
    is_labelled = ~is_unlabelled(labels)[has_weight]
    codes, names = pd.factorize(labels[has_weight][is_labelled], sort=True)
    if len(names) != problem.n_clusters:
        raise DataError(t"{Argument('init')} has {len(names)} distinct labels for {problem.n_clusters} clusters.")
    flat_indices = codes * len(problem) + training_data.unique_rows.inverse_indices[is_labelled]
    weights = training_data.weights[has_weight][is_labelled]
    return np.bincount(flat_indices, weights, problem.n_clusters * len(problem)).reshape(problem.n_clusters, -1)
