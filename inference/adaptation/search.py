"""Fitting each candidate link by the engine's EM, and choosing one."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, FitError, MixzooWarning
from mixzoo.core.messages import Argument
from mixzoo.inference.adaptation.base import Objective
from mixzoo.inference.adaptation.blocks import LinkedBlocks
from mixzoo.inference.adaptation.data import AdaptationData
from mixzoo.inference.adaptation.link import Link
from mixzoo.inference.adaptation.result import AdaptedFit
from mixzoo.inference.criteria import compute_penalty
from mixzoo.inference.em.em import EM
from mixzoo.inference.em.runs import Runs
from mixzoo.inference.em.steps import compute_statistics
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.fitter import Fitter
from mixzoo.inference.inputs import Inputs
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.parameters.batch import ParameterBatch

SCREENING_EM = EM(tol=1e-4)  # the chosen link is then continued to the default tolerance
MIN_VALUES_PER_PARAM = 2  # with fewer, a link can interpolate the rows, and BIC's approximation fails
TIE_TOLERANCE = 0.01  # of BIC; equivalent links differ by less, and the first is chosen
MISFIT_NOTE = (
    "One unconstrained cluster has a lower BIC on the new rows, so the population may have changed in a way that this"
    " link does not describe. Check the clusters against some known labels."
)


@dataclass(eq=False)
class LinkSearch:
    """The links fitted to `data`, from a source that was estimated on `source_size` rows. No step is random."""

    data: AdaptationData
    inputs: Inputs  # of `data`
    source_size: float
    runs_by_link: dict[Link, Runs] = field(default_factory=dict)

    @property
    def blocks(self) -> LinkedBlocks:
        return cast(LinkedBlocks, self.data.blocks)

    @cached_property
    def problem(self) -> WeightedData:
        n_clusters = len(self.data.clusters)
        return self.data.to_weighted_data(n_clusters, self.data.get_label_constraints(n_clusters))

    def select_link(self, links: Sequence[Link]) -> AdaptedFit:
        """The fit of the link of lowest adjusted BIC. `links` are as from `list_links`."""
        with numeric_context():
            notes = {link: self._fit_link(link, len(links) > 1) for link in self._drop_duplicates(links)}
            if not self.runs_by_link:
                reasons = "; ".join(dict.fromkeys(notes.values()))
                raise FitError(t"No candidate of {Argument('link')} can be fitted: {reasons}. Allow a simpler link.")
            if len(unsupported := self._find_unsupported_links()) < len(self.runs_by_link):
                notes |= dict.fromkeys(unsupported, "no better than one cluster")
            scores = {link: self._compute_criteria(link)["adjusted_bic"] for link, note in notes.items() if not note}
            best = next(link for link, score in scores.items() if score < min(scores.values()) + TIE_TOLERANCE)
            runs = self.runs_by_link[best]
            continued = self._run_em(EM(), best, runs.get_best_params(), runs.kind[[runs.best_index]])
            if np.isfinite(continued.best_objective):
                self.runs_by_link[best] = runs.put(np.array([runs.best_index]), continued)
            return self._build_fit(best, notes)

    def _drop_duplicates(self, links: Sequence[Link]) -> list[Link]:
        """The first of the links that have the same free parameters, as with one cluster or one column."""
        n_clusters, unique_links = self.problem.n_clusters, dict[Any, Link]()
        for link in links:
            models = self.blocks.with_link(link).linked_models
            indices = [link.index_free_params(n_clusters, model.is_scale, model.is_shared) for model in models]
            has_dispersion = any(model.dispersion_specs for model in models)
            key = np.hstack(indices).tobytes(), link.weights == "free" and n_clusters > 1, has_dispersion
            unique_links.setdefault(key, link)
        return list(unique_links.values())

    def _fit_link(self, link: Link, is_compared: bool) -> str:
        """Add `link` to `runs_by_link`, or return the reason why it has no fit."""
        blocks = self.blocks.with_link(link)
        if is_compared and blocks.count_params(blocks.source)[0] * MIN_VALUES_PER_PARAM > self._count_values():
            return "too few rows"
        pairs = zip(blocks.linked_models, self._source_objectives, strict=True)
        if any(model.has_redundant_params(objective) for model, objective in pairs):
            return "not identified"
        starts = self._create_starts(blocks)
        runs = self._run_em(SCREENING_EM, link, starts, np.full(len(starts), "init"))
        if not np.isfinite(runs.best_objective):
            return "clusters collapse or swap"
        self.runs_by_link[link] = runs
        return ""

    def _count_values(self) -> float:
        """The cells of all rows but one, since BIC has no penalty on a single row."""
        return max(self.problem.total_weight - 1, 0) * len(self.blocks.columns)

    @cached_property
    def _source_objectives(self) -> list[Objective]:
        """Each block's objective at the identity link, if every row belonged to every cluster."""
        problem, source = self.problem, self.blocks.source
        memberships = np.tile(problem.counts, (1, problem.n_clusters, 1))
        statistics, sizes = compute_statistics(problem, source, memberships), memberships.sum(axis=2)
        return [
            model.create_objective(problem.prepared_data[i], statistics.get_block(i), sizes, source.block_params[i])
            for i, model in enumerate(self.blocks.linked_models)
        ]

    @cached_property
    def _matched_entries(self) -> list[Array]:
        source, counts = self.blocks.source.take(0), self.problem.counts
        triples = zip(self.blocks.linked_models, self.problem.rows, source.block_params, strict=True)
        return [model.match_moments(rows, counts, params, source.weights) for model, rows, params in triples]

    def _create_starts(self, blocks: LinkedBlocks) -> ParameterBatch:
        """Matched moments and the identity, projected on the link; then the best fit of a link that it contains."""
        n_clusters, block_params = self.problem.n_clusters, []
        starts = blocks.get_default_params(2, n_clusters)
        for model, params, matched in zip(
            blocks.linked_models, starts.block_params, self._matched_entries, strict=True
        ):
            entries = np.stack([matched, np.zeros_like(matched)])[:, np.newaxis].repeat(n_clusters, axis=1)
            block_params.append(model.apply_link(params, model.to_entries(model.to_free_params(entries), n_clusters)))
        batches = [ParameterBatch(starts.weights, tuple(block_params))]
        if nested := [runs for link, runs in self.runs_by_link.items() if blocks.link.contains(link)]:
            batches.append(max(nested, key=lambda runs: runs.loglik[runs.best_index]).get_best_params())
        return ParameterBatch.join(batches)

    def _run_em(self, method: EM, link: Link, starts: ParameterBatch, kind: Array) -> Runs:
        """Runs in which clusters have swapped count as degenerate."""
        problem = replace(self.problem, blocks=self.blocks.with_link(link))
        vars(problem)["prepared_data"] = self.problem.prepared_data
        runs = method.run(problem, starts, kind, None, np.random.default_rng(0))
        weights = problem.blocks.get_effective_weights(runs.param_batch.weights)
        param_batch = replace(runs.param_batch, weights=weights)
        is_swapped = np.array([self._has_swapped(link, param_batch.take(run)) for run in range(len(runs))])
        return replace(
            runs,
            param_batch=param_batch,
            objective=np.where(is_swapped, -np.inf, runs.objective),
            status=np.where(is_swapped, "degenerate", runs.status),
        )

    def _has_swapped(self, link: Link, params: ParameterBatch) -> bool:
        """Whether a permutation that the labels allow brings the clusters closer to the source's, up to a translation.

        A link that all clusters share cannot swap them, since its scales are positive.
        """
        if not link.is_by_cluster:
            return False
        source, similarities = self.blocks.source.take(0), np.zeros((self.problem.n_clusters,) * 2)
        for model, new, old in zip(self.blocks.linked_models, params.block_params, source.block_params, strict=True):
            similarities += model.compute_centers(new, source.weights) @ model.compute_centers(old, source.weights).T
        if (constraints := self.problem.label_constraints) is not None:
            groups = constraints.group_clusters()
            similarities[groups[:, np.newaxis] != groups] = -np.inf
        best_total = similarities[linear_sum_assignment(similarities, maximize=True)].sum()
        return not np.isclose(best_total, similarities.trace(), rtol=1e-12, atol=1e-9)

    def _find_unsupported_links(self) -> list[Link]:
        """The links that need the new rows to distinguish the clusters, but have no lower BIC than one cluster.

        Such a link gains likelihood by moving or emptying clusters to imitate a change that no link describes, as in
        the correlations, and its clusters then lose their meaning.
        """
        links = [link for link in self.runs_by_link if link.needs_distinct_clusters and self.problem.n_clusters > 1]
        return [link for link in links if self._compute_criteria(link)["bic"] >= self._pooled_bic]

    @cached_property
    def _pooled_bic(self) -> float:
        """That of one unconstrained cluster, with labels that are independent of the rows; infinite if it fails."""
        mixture = replace(self.data.mixture, n_clusters=1)
        try:
            with warnings.catch_warnings(action="ignore", category=MixzooWarning):
                data = EncodedData.from_inputs(mixture, self.inputs._replace(labels=None))
                bic = Fitter.from_options(random_state=0).fit(mixture, data).bic
        except DataError, FitError:
            return np.inf
        classes, allowed = self.data.get_ordered_constraints()
        return bic - 2 * float(self.data.weights @ np.log(allowed @ self.blocks.source.weights[0])[classes])

    def _compute_criteria(self, link: Link) -> dict[str, float]:
        """The source is an estimate too, which multiplies a likelihood ratio statistic by 1 + n / `source_size`."""
        runs, row_count = self.runs_by_link[link], self.problem.total_weight
        loglik = float(runs.loglik[runs.best_index])
        penalty = compute_penalty("bic", self._count_params(link), row_count)
        inflation = self.data.design_effect + row_count / self.source_size
        return {"loglik": loglik, "bic": penalty - 2 * loglik, "adjusted_bic": penalty - 2 * loglik / inflation}

    def _count_params(self, link: Link) -> int:
        return int(self.blocks.with_link(link).count_params(self.blocks.source)[0])

    def _tabulate_links(self, best: Link, notes: dict[Link, str]) -> pd.DataFrame:
        criteria = {link: self._compute_criteria(link) for link in self.runs_by_link}
        scores = {link: values["adjusted_bic"] for link, values in criteria.items()}
        links = sorted(notes, key=lambda link: (link != best, bool(notes[link]), scores.get(link, np.inf)))
        table = pd.DataFrame(
            asdict(link) | {"n_params": self._count_params(link)} | criteria.get(link, {}) | {"note": notes[link]}
            for link in links
        )
        return table if (table["dispersion"] == "free").any() else table.drop(columns="dispersion")

    def _build_fit(self, link: Link, notes: dict[Link, str]) -> AdaptedFit:
        data = cast(AdaptationData, self.data.with_same_rows(blocks=self.blocks.with_link(link)))
        fitter = Fitter.from_options(random_state=0)
        fit = fitter.build_fit(data.mixture, data, data.get_ordered_constraints(), self.runs_by_link[link])
        if fit.n_clusters > 1 and fit.bic >= self._pooled_bic:
            fit = replace(fit, explanation=MISFIT_NOTE)
        return AdaptedFit(
            **{attribute.name: getattr(fit, attribute.name) for attribute in fields(fit)},
            links=self._tabulate_links(link, notes),
            cluster_labels=data.cluster_labels,
            source_size=self.source_size,
        )
