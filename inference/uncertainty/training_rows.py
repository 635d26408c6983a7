"""The data of a fit that a user passes to a resampling or testing function."""

from typing import TYPE_CHECKING

from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Advice
from mixzoo.inference.clustered import Clustered
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.distribution import Distribution

if TYPE_CHECKING:
    from mixzoo.inference.results import Fit


def get_weighted_data(fit: "Fit") -> WeightedData:  # noqa: UP037
    """The dense training data of `fit`, which is validated as an argument from the user."""
    if not (isinstance(fit, Distribution) and isinstance(fit, Clustered)):
        raise MixzooError(
            f"fit must be the result of mz.fit, such as choice.best, not {type(fit).__name__}.", parameter="fit"
        )
    if getattr(fit, "is_partitioned", False):
        advice = Advice("Use compute_standard_errors, or fit a sample of the rows", "Give a sample of them as one file")
        raise MixzooError(
            t"This needs all the rows in memory, and the fit is to partitions. {advice}.", parameter="fit"
        )
    if fit.training_data is None:
        raise MixzooError("A saved fit does not hold its data; attach them with fit.with_data(data).", parameter="fit")
    constraints = fit.training_data.get_label_constraints(fit.n_clusters)
    return fit.training_data.to_weighted_data(fit.n_clusters, constraints).with_dense_rows()
