"""Model averaging of mixtures, with stacking, pseudo-BMA or BIC weights."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import softmax

from mixzoo.aggregation.conditional import Conditional
from mixzoo.aggregation.predictive import Predictive
from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.inference.bayes.posterior import Posterior
from mixzoo.inference.results import Fit
from mixzoo.inference.selection.result import Selection

MIN_WEIGHT = 1e-6  # members at or below it are not evaluated
MIN_STACKING_WEIGHT = 1e-15  # keeps the density of every row positive
STACKING_TOLERANCE = 1e-10  # on the gradient of the mean log score
BOOTSTRAP_REPLICATE_COUNT = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Average:
    """Fits or posteriors of the same data, and their `weights`."""

    members: tuple[Any, ...]
    weights: pd.Series

    def logp(self, data: Any) -> Array:
        """The log predictive density of each whole row."""
        members, weights = self._get_active_members()
        return np.asarray(np.logaddexp.reduce(np.c_[np.log(weights)] + [member.logp(data) for member in members]))

    def predictive(self, data: Any, target: Hashable = None) -> Predictive:
        """The distribution of the column `target` given the others; by default, of the one absent from `data`."""
        members, weights = self._get_active_members()
        return Predictive.mixture([Conditional(member, target).predictive(data) for member in members], weights)

    def __repr__(self) -> str:
        return f"Average by {self.weights.name}\n{self.weights.round(4).to_string()}"

    def _get_active_members(self) -> tuple[list[Any], Array]:
        indices = np.flatnonzero(self.weights > MIN_WEIGHT)
        weights = self.weights.iloc[indices]
        return [self.members[index] for index in indices], weights.to_numpy() / weights.sum()


def average(results: Any, method: str | None = None) -> Average:
    """Compute weights for several mixtures of the same data, to predict with their average.

    Parameters
    ----------
    results
        A `Selection`, or a list or mapping of fits, or of results of `sample`.
    method
        For posteriors ``"stacking"`` (the default), which maximizes the leave-one-out density of the
        average, or ``"pseudo-bma"``, stabilized by the Bayesian bootstrap. For fits, ``"bic"``.
    """
    names, members = _collect_members(results, method)
    _validate_members(members)
    first = members[0]
    valid_methods = ("bic",) if isinstance(first, Fit) else ("stacking", "pseudo-bma")
    method = method or valid_methods[0]
    if method not in valid_methods:
        raise MixzooError(
            t"For these results, {Argument('method')} must be one of {format_values(valid_methods)}, not {method!r}.",
            value=method,
        )
    if method == "bic":
        weights = softmax([-member.bic / 2 for member in members])
    else:
        elpd = np.array(
            [member.pointwise_loo[0][member.draws.training_data.unique_rows.inverse_indices] for member in members]
        )
        compute_weights = compute_stacking_weights if method == "stacking" else compute_pseudo_bma_weights
        weights = compute_weights(elpd, first.sample_weight[first.sample_weight > 0])
    return Average(tuple(members), pd.Series(weights, names, name=method))


def _collect_members(results: Any, method: str | None) -> tuple[list[Any], list[Any]]:
    """The names of the results that are not None, and those results as fits or posteriors."""
    if isinstance(results, Selection):
        names = [f"{row.model}, {row.n_clusters}" for row in results.table.itertuples()]
        selected = results.posteriors if results.posteriors and method != "bic" else results.fits
        pairs: list[tuple[Any, Any]] = list(zip(names, selected, strict=True))
    else:
        pairs = list(results.items() if isinstance(results, Mapping) else enumerate(results))
    pairs = [(name, result) for name, result in pairs if result is not None]
    members = [result if isinstance(result, Fit | Posterior) else Posterior(result) for _, result in pairs]
    return [name for name, _ in pairs], members


def _validate_members(members: list[Any]) -> None:
    argument = Argument("results")
    if len({type(member) for member in members}) != 1:
        raise MixzooError(t"{argument} must be one or more results of one kind: all fits, or all posteriors.")
    first = members[0]
    for member in members:
        if not _has_same_rows(member, first) or member.blocks.get_sample_space() != first.blocks.get_sample_space():
            raise MixzooError(t"{argument} must be of the same rows and columns, and all densities or all masses.")


def _has_same_rows(member: Any, first: Any) -> bool:
    if getattr(first, "is_partitioned", False):  # its rows stay on the workers, so only their number is compared
        return bool(member.n_obs == first.n_obs)
    return bool(member.index.equals(first.index)) and np.array_equal(member.sample_weight, first.sample_weight)


def compute_stacking_weights(elpd: Array, counts: Array) -> Array:
    """The convex weights that maximize the log score of the leave-one-out log-densities `elpd` (model, row).

    The sum of the weights is added to the loss with its Lagrange multiplier, which is 1, so only bounds remain.
    """
    densities, proportions = np.exp(elpd - elpd.max(axis=0)), counts / counts.sum()

    def compute_loss(weights: Array) -> tuple[float, Array]:
        mixture = weights @ densities
        return weights.sum() - proportions @ np.log(mixture), 1 - densities @ (proportions / mixture)

    start, bounds = np.full(len(elpd), 1 / len(elpd)), [(MIN_STACKING_WEIGHT, None)] * len(elpd)
    options = {"ftol": 0, "gtol": STACKING_TOLERANCE}
    weights: Array = minimize(compute_loss, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options).x
    return weights / weights.sum()


def compute_pseudo_bma_weights(elpd: Array, counts: Array) -> Array:
    """The softmax of the total `elpd` (model, row), averaged over a Bayesian bootstrap of the rows."""
    rng = np.random.default_rng(0)
    replicates = [softmax(elpd @ rng.dirichlet(counts) * counts.sum()) for _ in range(BOOTSTRAP_REPLICATE_COUNT)]
    return np.mean(replicates, axis=0)
