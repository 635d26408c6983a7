"""`adapt_fit`: carry a fit or a classifier to a new population."""

import copy
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import ConvergenceWarning, MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.datasets.tables.frames import create_cell_error
from mixzoo.datasets.weights import SurveyDesign
from mixzoo.inference.adaptation.blocks import link_blocks
from mixzoo.inference.adaptation.data import AdaptationData
from mixzoo.inference.adaptation.link import Link, list_links
from mixzoo.inference.adaptation.result import AdaptedFit
from mixzoo.inference.adaptation.search import LinkSearch
from mixzoo.inference.inputs import Inputs
from mixzoo.inference.results import Fit

if TYPE_CHECKING:
    from mixzoo.estimators.classifier import MixtureClassifier


def adapt_fit(
    fit_or_classifier: "Fit | MixtureClassifier",  # noqa: UP037
    new_data: Any,
    labels: Any = None,
    link: str | Mapping[str, Any] | Link = "auto",
    *,
    sample_weight: Any = None,
    design: SurveyDesign | None = None,
) -> Any:
    """Carry a fitted mixture, regression or classifier to a new population, with few labels or none.

    The source's parameters stay fixed, and only a link of scales and shifts is estimated from `new_data`. The result
    is a new `Fit` or `MixtureClassifier` with the source's clusters, in their order. The fit, which is a classifier's
    `mixture_`, has the chosen `link`, the table `links`, and `link_scale` and `link_shift` in its `params`.

    Parameters
    ----------
    fit_or_classifier
        A `Fit` or a fitted `MixtureClassifier` of Gaussian, Student t, binary or regression families, or products
        of those. Its training data are not needed.
    new_data
        Rows of the new population, with the source's columns.
    labels
        The cluster or class of each new row where it is known, and a missing value or -1 elsewhere.
    link
        ``"auto"`` compares all links by BIC, adjusted for the source's sampling error; ``"identity"`` changes nothing.
        A mapping limits the comparison to one or several values of `scale` (``"identity"``, ``"scalar"``,
        ``"diagonal"``, ``"cluster-scalar"``, ``"cluster-diagonal"``), `shift` (``"none"``, ``"shared"``,
        ``"cluster"``), `weights` or a regression's `dispersion` (``"fixed"``, ``"free"``).
    sample_weight, design
        As for `fit`.
    """
    links = list_links(link)
    if isinstance(fit := fit_or_classifier, Fit):
        inputs = Inputs.read(new_data, sample_weight, labels, design=design, mixtures=[fit.model])
        return _select_link([fit], fit.weights, inputs, fit.clusters, links)
    return _adapt_classifier(fit_or_classifier, new_data, labels, links, sample_weight, design)


def _adapt_classifier(
    classifier: Any, new_data: Any, labels: Any, links: list[Link], sample_weight: Any, design: SurveyDesign | None
) -> Any:
    # Imported here, so that adapting a `Fit` does not load scikit-learn.
    from mixzoo.estimators.classifier import MixtureClassifier
    from mixzoo.estimators.mixtures import validate_mixture_input
    from mixzoo.estimators.validation import align_by_position, read_labels

    if not isinstance(classifier, MixtureClassifier) or not hasattr(classifier, "classes_"):
        raise MixzooError(
            f"adapt_fit takes a Fit or a fitted MixtureClassifier, not this {type(classifier).__name__}.",
            parameter="fit_or_classifier",
        )
    data = validate_mixture_input(classifier, new_data, reset=False)
    if labels is not None:
        labels = _encode_classes(read_labels(classifier, labels, data), classifier.classes_)
    if sample_weight is not None:
        sample_weight = align_by_position("sample_weight", sample_weight, data)
    if classifier.mixture_ is not None:
        fits, weights = [classifier.mixture_], classifier.mixture_.weights
    else:
        fits = list(cast(dict[Hashable, Fit], classifier.class_mixtures_).values())
        pairs = zip(fits, np.exp(classifier._class_log_weights), strict=True)
        weights = np.concatenate([fit.weights * class_size for fit, class_size in pairs])
    inputs = Inputs.read(data, sample_weight, labels, design=design, mixtures=[fits[0].model])
    cluster_classes = tuple(np.searchsorted(classifier.classes_, classifier.component_classes_).tolist())
    adapted = copy.copy(classifier)
    adapted.mixture_ = _select_link(fits, weights, inputs, cluster_classes, links)
    adapted.class_mixtures_, adapted.n_iter_ = None, adapted.mixture_.n_iter
    return adapted


def _encode_classes(labels: pd.Series, classes: Array) -> Array:
    """The index of each label in `classes`, or -1 where it is unknown. -1 is a label only if it is a class."""
    indices = pd.Index(classes, dtype=object).get_indexer(labels.astype(object))
    if (is_invalid := (indices < 0) & (labels.notna() & ~labels.isin([-1, "-1"])).to_numpy()).any():
        raise create_cell_error(labels, is_invalid, f"is not one of the classes {format_values(classes)}.")
    return np.asarray(indices)


def _select_link(
    fits: Sequence[Fit], weights: Array, inputs: Inputs, cluster_labels: tuple[Hashable, ...], links: list[Link]
) -> AdaptedFit:
    """Adapt the mixture of the clusters of all `fits`, with mixing weights proportional to `weights`."""
    source_size = sum(fit.n_obs / fit.design_effect + getattr(fit, "source_size", 0) for fit in fits)
    blocks = link_blocks(fits, source_size * weights / weights.sum())
    clusters = fits[0].clusters if len(fits) == 1 else tuple(range(len(weights)))
    mixture = replace(fits[0].model, n_clusters=len(clusters))
    data = AdaptationData.from_source(mixture, blocks, inputs, clusters, cluster_labels)
    result = LinkSearch(data, inputs, source_size).select_link(links)
    if not result.converged:
        message = f"The link ({result.link}) had not converged after {result.n_iter} iterations; try a simpler link."
        warnings.warn(ConvergenceWarning(message), stacklevel=3)
    return result
