"""EM on all partitions, from a fit to their subsample or from given labels."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.messages import Argument
from mixzoo.inference.classification import MembershipSums
from mixzoo.inference.em.noise import reserve_noise_memberships
from mixzoo.inference.em.runs import Runs
from mixzoo.inference.em.steps import SufficientStatistics, compute_memberships, compute_statistics, run_m_step
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.fitter import Fitter, order_clusters_by_weight
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.partitioned.logit_weights import NewtonLogitWeights
from mixzoo.inference.partitioned.problem import (
    PartitionedData,
    PartitionEncoder,
    WeightTotals,
    encode_partition,
    list_statistic_shapes,
    sum_tasks,
    sum_weights,
)
from mixzoo.inference.partitioned.result import PartitionedFit
from mixzoo.inference.partitioned.source import PartitionedSource
from mixzoo.inference.results import Fit
from mixzoo.inference.search.perturbation import Perturber
from mixzoo.inference.uncertainty.diagnostics import diagnose_fit
from mixzoo.inference.uncertainty.identification import check_identification
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.component import MStepOptions
from mixzoo.models.distribution import Distribution, is_unlabelled
from mixzoo.models.e_steps.scoring import LabelConstraints
from mixzoo.models.parameters.batch import ParameterBatch

FIRST_M_STEP = MStepOptions(select_dimension=True, search_level=1)


@dataclass
class PartitionFitter:
    """Fits models of one sample space to `source`. Each `dataset` is its subsample, encoded for one of them."""

    source: PartitionedSource
    fitter: Fitter
    totals: WeightTotals | None = None  # from the first fit
    _last_binding: tuple[EncodedData, EncodedData] | None = None

    def continue_fit(self, fit: Fit, threshold: float | None = None, smaller: Fit | None = None) -> PartitionedFit:
        """Continue `fit` to the subsample; or, given `smaller`, start its model by adding clusters to that fit.

        A run stops early if it is not expected to reach the objective `threshold`.
        """
        assert fit.training_data is not None
        with numeric_context():
            dataset = self._bind(fit.training_data)
            sample, encoder = self._prepare(dataset, fit.n_clusters)
            problem = self._open(sample, encoder)
            rng, start, kind = np.random.default_rng(self.fitter.seed), fit.param_batch, np.array(["continued"])
            if smaller is not None:
                start, kind = _add_clusters(sample, smaller.param_batch, self.fitter.config.batch_sizes[0], rng)
            start = _leave_boundary(sample, start, self._count_support(dataset))
            runs = self.fitter.search.method.run(problem, start, kind, threshold, rng)
            result = self._build_fit(dataset, sample, problem, runs)
        statuses = np.where(fit.run_history["status"] == "degenerate", "degenerate", "screening")
        screening = {**fit.run_history, "status": statuses, "loglik": np.full(len(statuses), np.nan)}
        history = {name: np.concatenate([values, result.run_history[name]]) for name, values in screening.items()}
        explanation = fit.explanation and f"On a subsample of {len(fit.index):,} rows, {fit.explanation}"
        return replace(result, run_history=history, restarts_disagree=fit.restarts_disagree, explanation=explanation)

    def fit_from_labels(self, dataset: EncodedData) -> PartitionedFit:
        """One run from the argument `init` of the source."""
        n_clusters, table = dataset.mixture.n_clusters, self.source.table
        labels = self.source.sample_init
        assert labels is not None
        names = pd.factorize(labels[~is_unlabelled(labels)], sort=True)[1]
        if len(names) != n_clusters:
            raise DataError(t"{Argument('init')} has {len(names)} distinct labels for {n_clusters} clusters.")
        with numeric_context():
            dataset = self._bind(dataset)
            sample, encoder = self._prepare(dataset, n_clusters)
            (statistics,) = sum_tasks(table.map(partial(_sum_initial_statistics, encoder, names)))
            problem, previous = self._open(sample, encoder), sample.blocks.get_default_params(1, n_clusters)
            start, is_degenerate = run_m_step(problem, statistics, previous, FIRST_M_STEP)
            search, rng = self.fitter.search, np.random.default_rng(self.fitter.seed)
            runs = search.method.run(problem, start, np.array(["init"]), None, rng, is_degenerate)
            return self._build_fit(dataset, sample, problem, search.refine_best_run(problem, runs, rng))

    def _bind(self, dataset: EncodedData) -> EncodedData:
        if self._last_binding is None or self._last_binding[0] is not dataset:
            self._last_binding = dataset, self.source.bind_to_all_rows(dataset)
        return self._last_binding[1]

    def _count_support(self, dataset: EncodedData) -> int:
        """The number of unique rows of `dataset`, its first, that are in the support."""
        return int(np.searchsorted(dataset.unique_rows.unique_indices, self.source.support_count))

    def _prepare(self, dataset: EncodedData, n_clusters: int) -> tuple[WeightedData, PartitionEncoder]:
        """The subsample and the encoder for EM, whose statistics have the same entries."""
        sample = dataset.to_weighted_data(n_clusters, dataset.get_label_constraints(n_clusters))
        if (weight_model := sample.blocks.weight_model) is not None:
            sample = sample.with_models([*sample.blocks.models[:-1], NewtonLogitWeights.from_model(weight_model)])
        label_names = dataset.get_cluster_names(n_clusters)
        self.totals = self.totals or sum_weights(self.source, dataset.blocks, label_names)
        encoder = PartitionEncoder(dataset.blocks, sample.blocks, label_names, self.weight_scale)
        shapes = list_statistic_shapes(sample)
        if shapes != list_statistic_shapes(sample.take(np.arange(1), np.ones(1))):
            support = sample.take(np.arange(count := self._count_support(dataset)), np.zeros(count))
            encoder = replace(encoder, support=support, statistic_shapes=shapes)
        return sample, encoder

    @property
    def weight_scale(self) -> float | None:
        assert self.totals is not None
        return self.totals.observation_count / self.totals.weight if self.source.has_sampling_weights else None

    def _open(self, sample: WeightedData, encoder: PartitionEncoder) -> PartitionedData:
        assert self.totals is not None
        return PartitionedData.from_sample(sample, self.source, encoder, self.totals.weight * (self.weight_scale or 1))

    def _build_fit(
        self, dataset: EncodedData, sample: WeightedData, problem: PartitionedData, runs: Runs
    ) -> PartitionedFit:
        assert self.totals is not None
        n_clusters, (count, weight, squared_weight) = sample.n_clusters, self.totals
        best_run = runs.select_best_run(n_clusters)
        order = order_clusters_by_weight(best_run.param_batch.weights[0], sample.label_constraints)
        param_batch, clusters = best_run.param_batch.reorder(order[np.newaxis]), dataset.get_cluster_names(n_clusters)
        distribution = Distribution(dataset.blocks, param_batch, clusters)
        loglik, membership_sums = problem.sum_partitions(partial(_sum_memberships, distribution))
        sample = replace(sample, blocks=dataset.blocks)
        return PartitionedFit(
            dataset.blocks,
            param_batch,
            clusters,
            model=replace(dataset.mixture, n_clusters=n_clusters),
            method=self.fitter.method,
            random_state=self.fitter.seed,
            loglik=loglik,
            ranked_loglik=loglik,
            loglik_se=0.0,
            n_iter=int(best_run.n_iter[0]),
            converged=bool(best_run.status[0] == "converged"),
            run_history=self.fitter.tabulate_runs(runs),
            options=self.fitter.get_call_options(dataset),
            weight_kind=dataset.weight_kind,
            design_effect=count * squared_weight / weight**2 if self.source.has_sampling_weights else 1.0,
            problems=diagnose_fit(sample, param_batch),
            identification=check_identification(sample, param_batch),
            stored_membership_sums=membership_sums,
            label_names=clusters,
            weight_scale=self.weight_scale,
            source=self.source,
        )


def _add_clusters(
    sample: WeightedData, param_batch: ParameterBatch, count: int, rng: np.random.Generator
) -> tuple[ParameterBatch, Array]:
    """`count` starts from `param_batch`, which has fewer clusters than `sample`, and their kinds."""
    solution = compute_memberships(sample, param_batch)[0][0]
    memberships, kind = Perturber(sample, rng).sample_cluster_additions(solution, count)
    if sample.blocks.noise is not None:
        memberships = reserve_noise_memberships(sample, memberships)
    previous = sample.blocks.get_default_params(count, sample.n_clusters)
    return run_m_step(sample, compute_statistics(sample, previous, memberships), previous, FIRST_M_STEP)[0], kind


def _leave_boundary(sample: WeightedData, param_batch: ParameterBatch, support_count: int) -> ParameterBatch:
    """`param_batch` with discrete blocks in which every cluster allows every value.

    A probability that is 0 on the subsample would stay 0 under EM. One M step therefore adds a copy of each of the
    first `support_count` rows, which has the least weight of any row and is shared equally between the clusters.
    """
    memberships = compute_memberships(sample, param_batch)[0]
    pseudo_counts = memberships[..., :support_count].mean(axis=1, keepdims=True) * sample.counts.min()
    memberships *= sample.counts
    memberships[..., :support_count] += pseudo_counts
    statistics = compute_statistics(sample, param_batch, memberships)
    smoothed, _ = run_m_step(sample, statistics, param_batch, FIRST_M_STEP._replace(select_dimension=False))
    pairs = zip(sample.blocks.encoders, smoothed.block_params, param_batch.block_params, strict=False)
    block_params = [new if encoder.has_masses else old for encoder, new, old in pairs]
    return ParameterBatch(param_batch.weights, (*block_params, *param_batch.block_params[len(block_params) :]))


def _sum_initial_statistics(
    encoder: PartitionEncoder, names: pd.Index, data: pd.DataFrame, **arguments: Any
) -> tuple[SufficientStatistics] | None:
    partition = encode_partition(encoder.blocks, encoder.label_names, data, **arguments)
    assert partition.init is not None
    # As label constraints, the initial labels follow their rows when those are selected and merged.
    constraints = LabelConstraints(names.get_indexer(partition.init), np.eye(len(names) + 1, len(names), dtype=bool))
    if (problem := encoder.convert(partition._replace(constraints=constraints))) is None:
        return None
    with numeric_context():
        memberships = (problem.allowed_clusters * problem.counts)[np.newaxis]
        if problem.blocks.noise is not None:
            memberships = reserve_noise_memberships(replace(problem, label_constraints=None), memberships)
        return (compute_statistics(problem, problem.blocks.get_default_params(1, len(names)), memberships),)


def _sum_memberships(distribution: Distribution, problem: WeightedData) -> tuple[float, MembershipSums]:
    logp, memberships, _ = distribution.evaluate(problem.rows, problem.label_constraints)
    has_weight = problem.counts > 0
    return float(logp[has_weight] @ problem.counts[has_weight]), MembershipSums.from_rows(memberships, problem.counts)
