"""The result of `adapt_fit`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from mixzoo.core.errors import DataError
from mixzoo.core.messages import Argument
from mixzoo.datasets.weights import classify_weights
from mixzoo.inference import cluster_names
from mixzoo.inference.adaptation.blocks import LinkedBlocks
from mixzoo.inference.adaptation.data import AdaptationData
from mixzoo.inference.adaptation.link import Link
from mixzoo.inference.fit_summary import resolve_standard_errors
from mixzoo.inference.inputs import Inputs
from mixzoo.inference.results import Fit
from mixzoo.inference.standard_errors.result import StandardErrors
from mixzoo.inference.summary import Summary
from mixzoo.models.blocks import reject_argument

OVERVIEW_LINK_COUNT = 5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AdaptedFit(Fit, tag="adapted-fit"):
    """A `Fit` of new rows whose free parameters are those of a link from a source fit.

    Attributes
    ----------
    links
        The links that were compared, best first. `note` says why one could not be chosen.
    source_size
        The number of rows on which the source was estimated.
    """

    links: pd.DataFrame
    source_size: float
    cluster_labels: tuple[Hashable, ...]  # as in `AdaptationData`

    @property
    def _linked_blocks(self) -> LinkedBlocks:
        return cast(LinkedBlocks, self.blocks)

    @property
    def link(self) -> Link:
        """The chosen link. Its estimates are `link_scale` and `link_shift` in `params`."""
        return self._linked_blocks.link

    @cached_property
    def quick_standard_errors(self) -> StandardErrors | str:
        if not self.n_params:
            return "There are no standard errors, since the identity link has no parameters."
        return resolve_standard_errors(self)

    def with_data(self, data: Any, *, labels: Any = None, covariates: Any = None, groups: Any = None) -> Fit:
        reject_argument("covariates", covariates)
        reject_argument("groups", groups)
        inputs = Inputs.read(data, labels=labels, mixtures=[self.model])
        if len(inputs.row_index) == len(self.index):
            weights = classify_weights(inputs.data, self.sample_weight, self.weight_kind == "sampling").normalize()
            inputs = inputs._replace(
                row_weights=weights._replace(structure=self.structure), has_sample_weight=self.weight_kind is not None
            )
            encoded = AdaptationData.from_source(
                self.model, self._linked_blocks, inputs, self.clusters, self.cluster_labels
            )
            memberships = self.evaluate(encoded.rows, encoded.get_label_constraints(self.n_clusters))[1]
            if np.allclose(memberships, self.memberships, atol=1e-6):
                return replace(self, training_data=encoded)
        raise DataError(
            t"These are not the {len(self.index):,} rows that the fit was adapted to. Pass those in their original"
            t" order, with the same {Argument('labels')}.",
            parameter="data",
        )

    def reorder_clusters(self, order: Sequence[Hashable]) -> Fit:
        indices = cluster_names.resolve_cluster_order(self, order)
        fit = cast(AdaptedFit, cluster_names.permute_clusters(replace(self, training_data=None), indices))
        blocks = replace(self._linked_blocks, source=self._linked_blocks.source.reorder(np.array([indices])))
        changes: dict[str, Any] = {"blocks": blocks, "cluster_labels": tuple(self.cluster_labels[k] for k in indices)}
        data = self.training_data and self.training_data.with_same_rows(clusters=fit.clusters, **changes)
        return replace(fit, training_data=data, cluster_order=None, **changes)

    def summary(self) -> Summary:
        """That of a `Fit`, then every link that was compared."""
        return self._add_links(super().summary(), len(self.links))

    def format_overview(self) -> Summary:
        return self._add_links(super().format_overview(), OVERVIEW_LINK_COUNT)

    def _add_links(self, summary: Summary, count: int) -> Summary:
        title, *sections = summary.sections
        source = f"Adapted from a fit of {self.source_size:,.12g} rows; link: {self.link}"
        heading = f"Links compared, best first{f' ({count} of {len(self.links)})' * (count < len(self.links))}:"
        return Summary(title, source, *sections, heading, self.links.head(count).round(2))
