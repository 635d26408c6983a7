"""Babington Smith's model: independent paired comparisons, conditional on their being transitive."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import expit, logit

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.messages import Advice
from mixzoo.models.capabilities import PriorHint
from mixzoo.models.component import ComponentModel
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.families.ranking.encoder import validate_training_items
from mixzoo.models.families.ranking.kemeny import expand_margins, solve_kemeny_centers
from mixzoo.models.families.ranking.lattice import paired_kernels
from mixzoo.models.families.ranking.lattice.model import ContinuousModel, LatticeData
from mixzoo.models.families.ranking.lattice.utility import parse_item_parameter
from mixzoo.models.family import Family
from mixzoo.models.parameters.constraints import Range
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs

MAX_ITEMS = 14  # the normalizer sums over every subset of items
MAX_LOG_ODDS = 200.0


@dataclass(frozen=True, repr=False)
class PairedComparison(Family, tag="paired-comparison"):
    """The paired comparison model of Kendall and Babington Smith (1940), for `Rankings` of up to 14 items.

    Each pair of items is compared independently, a being preferred to b with probability `preference`
    (p_ab = 1 - p_ba), and this is repeated until the comparisons form a ranking:

        p(x) ∝ Π over the pairs with a before b in x of p_ab

    A partial ranking has the summed probability of its completions.
    """

    data_kind = DataKind.RANKING
    description = "rankings, with a preference for each pair"

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        return _create_model(validate_training_items(data, weights))

    def declare(self, *, preference: Any, items: Sequence[Hashable] | None = None) -> tuple[ComponentModel, Params]:  # type: ignore[override]
        names, preferences = parse_item_parameter("preference", preference, items, 3)
        a, b = np.triu_indices(len(names), 1)
        upper, lower = preferences[:, a, b], preferences[:, b, a]
        if (np.minimum(upper, lower) < 0).any() or not np.allclose(upper + lower, 1):
            raise MixzooError(
                "preference[k, a, b] and preference[k, b, a] must be probabilities that sum to 1.",
                parameter="preference",
            )
        log_odds = logit(np.minimum(upper, lower)) * np.sign(lower - upper)  # the smaller one has more digits
        return _create_model(names), {"score": np.clip(log_odds, -MAX_LOG_ODDS, MAX_LOG_ODDS)}


def _create_model(items: tuple[Hashable, ...]) -> ComponentModel:
    if len(items) > MAX_ITEMS:
        advice = Advice("Mallows or PlackettLuce", "--model mallows or --model plackett-luce")
        raise DataError(
            t"PairedComparison takes up to {MAX_ITEMS} items, not {len(items)}, since its normalizer sums over every"
            t" subset of items. Use {advice}.",
            value=len(items),
        )
    return PairedComparisonModel(items)


class PairedComparisonModel(ContinuousModel, tag="paired-comparison.model"):
    """The coefficients are the log-odds of the pairs a < b."""

    def _expand_log_odds(self, params: Params) -> Array:
        return expand_margins(params["score"], len(self.items))

    def compute_centers(self, params: Params) -> Array:
        return solve_kemeny_centers(self._expand_log_odds(params))

    def get_default_params(self) -> Params:
        return {"score": np.zeros(len(self.items) * (len(self.items) - 1) // 2)}

    @property
    def parameter_specs(self) -> ParameterSpecs:
        return {"score": ParameterSpec(("pair",))}

    def is_fitted_statistic(self, statistic: str, variable: Hashable) -> bool:
        return statistic.startswith("preferred to ")

    def estimate_iteration_cost(self, prepared_data: LatticeData) -> float:
        normalizer_cost = 2 ** len(self.items) * len(self.items) ** 2 / 2
        return len(prepared_data.inverse_indices) + 4.0 * prepared_data.n_edges + normalizer_cost

    def compute_logp_and_gradient(
        self, prepared_data: LatticeData, coefficients: Array, weights: Array, is_approximate: bool = False
    ) -> tuple[Array, Array]:
        logp, residual, gradient = paired_kernels.compute_logp_and_gradient(
            prepared_data.lattice, prepared_data.paths, coefficients, weights
        )
        return logp + np.log(residual), gradient

    def approximate_information(self, prepared_data: LatticeData, coefficients: Array, weights: Array) -> Array:
        return paired_kernels.compute_pair_covariances(coefficients, len(self.items))

    def project_coefficients(self, coefficients: Array) -> Array:
        return np.clip(coefficients, -MAX_LOG_ODDS, MAX_LOG_ODDS)

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        n_items = len(self.items)
        ranks = np.empty((len(labels), n_items), np.int16)
        table = paired_kernels.allocate_choice_table(n_items)
        for k in range(len(params["score"])):
            paired_kernels.fill_choice_table(params["score"].copy(), k, table)
            rows, cumulative = np.flatnonzero(labels == k), table[..., 0].cumsum(axis=1)
            remaining = np.full(len(rows), 2**n_items - 1)
            for position in range(n_items):
                items = (cumulative[remaining] <= rng.random((len(rows), 1)) * cumulative[remaining, -1:]).sum(axis=1)
                ranks[rows, items] = position + 1
                remaining ^= 1 << items
        return ranks

    def get_prior_hints(self) -> dict[str, PriorHint]:
        return {"score": PriorHint("log_odds", location=0.0, scale=2.0)}

    def get_reported_ranges(self) -> dict[str, Range]:
        return {"preference": (0, 1)}

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        preference = ("cluster", "item", "other"), expit(self._expand_log_odds(params))
        dataset = super().params_to_dataset(params)
        return dataset.assign_coords(other=create_index(self.items)).assign(preference=preference)

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        """The modal ranking, and the preference for each of its items over the next."""
        orderings, preferences = np.argsort(self.compute_centers(params)), expit(self._expand_log_odds(params))
        adjacent = preferences[np.arange(len(preferences))[:, np.newaxis], orderings[:, :-1], orderings[:, 1:]]
        summary = super().format_summary(params)
        for position, values in enumerate(adjacent.T, 1):
            summary[f"preference {position} over {position + 1}"] = [f"{value:.3f}" for value in values]
        return summary
