"""The declaration of a link, and the parameters that it leaves free."""

import itertools
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.core.serialization import Saveable
from mixzoo.core.validation import validate_choice

OPTIONS = {
    "scale": ("identity", "scalar", "diagonal", "cluster-scalar", "cluster-diagonal"),
    "shift": ("none", "shared", "cluster"),
    "weights": ("fixed", "free"),
    "dispersion": ("fixed", "free"),
}


@dataclass(frozen=True)
class Link(Saveable, tag="adaptation.link"):
    """What may differ between the two populations. `OPTIONS` lists the values; the default is the identity link."""

    scale: str = "identity"
    shift: str = "none"
    weights: str = "fixed"
    dispersion: str = "fixed"

    def __str__(self) -> str:
        changes = [f"{name}={value}" for name, value in vars(self).items() if value != OPTIONS[name][0]]
        return ", ".join(changes) or "identity"

    @property
    def has_cluster_scales(self) -> bool:
        return self.scale.startswith("cluster")

    @property
    def is_by_cluster(self) -> bool:
        return self.has_cluster_scales or self.shift == "cluster"

    @property
    def needs_distinct_clusters(self) -> bool:
        """Whether it is by cluster, or changes the weights too. The pooled moments determine neither."""
        return self.is_by_cluster or (self.weights == "free" and (self.scale, self.shift) != ("identity", "none"))

    def contains(self, other: Link) -> bool:
        """Whether every mixture that `other` can reach is reachable by this link."""
        triples = zip(OPTIONS.values(), astuple(self), astuple(other), strict=True)
        is_ordered = all(values.index(outer) >= values.index(inner) for values, outer, inner in triples)
        return is_ordered and (self.scale, other.scale) != ("cluster-scalar", "diagonal")

    def index_free_params(self, n_clusters: int, is_scale: Array, is_shared: Array) -> Array:
        """The index (cluster, entry) of the free parameter that each log-scale or shift equals, or -1 if it is 0.

        The entries that `is_shared` marks are equal in all clusters under any link.
        """
        is_free = np.where(is_scale, self.scale != "identity", self.shift != "none")
        is_by_cluster = np.where(is_scale, self.has_cluster_scales, self.shift == "cluster") & ~is_shared
        clusters = np.where(is_by_cluster & (n_clusters > 1), np.arange(1, n_clusters + 1)[:, np.newaxis], 0)
        entries = np.where(is_scale & self.scale.endswith("scalar"), 0, np.arange(len(is_scale)))
        keys, indices = (entries * (n_clusters + 1) + clusters)[:, is_free], np.full(clusters.shape, -1)
        indices[:, is_free] = np.unique(keys, return_inverse=True)[1].reshape(keys.shape)
        return indices


def list_links(link: Any) -> list[Link]:
    """The candidates that the argument `link` of `adapt_fit` allows. Each comes after those that it contains."""
    if isinstance(link, Link):
        return [link]
    if isinstance(link, str) and link in ("auto", "identity"):
        return list_links({}) if link == "auto" else [Link()]
    if not isinstance(link, Mapping) or link.keys() - OPTIONS.keys():
        raise MixzooError(
            t"{Argument('link')} must be 'auto', 'identity' or a mapping with keys among {format_values(OPTIONS)},"
            t" not {link!r}.",
            value=link,
        )
    choices = []
    for name, values in OPTIONS.items():
        given = link.get(name, values)
        given = given if isinstance(given, list | tuple) and given else [given]
        choices.append(sorted({validate_choice(f"link[{name!r}]", x, values) for x in given}, key=values.index))
    return list(itertools.starmap(Link, itertools.product(*choices)))
