"""The Plackett-Luce model, in which a ranking is a sequence of choices, and its prior."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import log_softmax, softmax

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Argument
from mixzoo.models.component import ComponentModel
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.families.ranking.encoder import validate_training_items
from mixzoo.models.families.ranking.lattice import luce_kernels
from mixzoo.models.families.ranking.lattice.model import LatticeData
from mixzoo.models.families.ranking.lattice.utility import (
    Contrasts,
    UtilityModel,
    expand_contrasts,
    parse_item_parameter,
)
from mixzoo.models.family import Family
from mixzoo.models.parameters.constraints import Range
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs
from mixzoo.models.priors import GibbsContext, Prior, Variable, compute_dirichlet_log_density, sample_scaled_gammas

MIN_LOG_WORTH = -600.0  # relative to the largest worth


@dataclass(frozen=True, repr=False)
class PlackettLuce(Family, tag="plackett-luce"):
    """The Plackett-Luce model (Luce 1959; Plackett 1975), for `Rankings`.

    Each position, from the first, goes to one of the remaining items, in proportion to its `worth` (w):

        p(x) = Π over positions j of w[x_j] / (w[x_j] + ... + w[x_m])

    Worths sum to 1, so they are the probabilities of coming first. A ranking of some items follows the
    same model on those alone. Ties and missing positions are marginalized.
    """

    data_kind = DataKind.RANKING
    description = "rankings, as successive choices by the items' worths"

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        return PlackettLuceModel(validate_training_items(data, weights))

    def declare(self, *, worth: Any, items: Sequence[Hashable] | None = None) -> tuple[ComponentModel, Params]:  # type: ignore[override]
        names, worths = parse_item_parameter("worth", worth, items, 2)
        if (worths < 0).any() or not worths.any(axis=1).all():
            raise MixzooError(t"{Argument('worth')} must not be negative, and each cluster needs a positive one.")
        model = PlackettLuceModel(names)
        return model, model.worths_to_params(worths)


class PlackettLuceModel(UtilityModel, tag="plackett-luce.model"):
    """The coefficients are the log-worths, normalized so that the largest is 0."""

    @property
    def parameter_specs(self) -> ParameterSpecs:
        return {"score": ParameterSpec(("item",), Contrasts(self.project_coefficients))}

    def worths_to_params(self, worth: Array) -> Params:
        with np.errstate(divide="ignore"):
            return {"score": self.project_coefficients(np.log(worth))}

    def estimate_iteration_cost(self, prepared_data: LatticeData) -> float:
        return len(prepared_data.inverse_indices) + 2.0 * prepared_data.n_edges

    def compute_logp_and_gradient(
        self, prepared_data: LatticeData, coefficients: Array, weights: Array, is_approximate: bool = False
    ) -> tuple[Array, Array]:
        logp, residual, gradient = luce_kernels.compute_logp_and_gradient(
            prepared_data.lattice, prepared_data.paths, np.exp(coefficients), weights
        )
        return logp + np.log(residual), gradient

    def compute_pair_information(self, differences: Array) -> Array:
        return 1 / (1 + np.cosh(differences))

    def project_coefficients(self, coefficients: Array) -> Array:
        return np.maximum(coefficients - coefficients.max(axis=-1, keepdims=True), MIN_LOG_WORTH)

    def sample_noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.gumbel(size=shape)

    def create_prior(self, rows: Array, counts: Array, fitted: Params, weights: Array) -> Prior:
        return WorthPrior(self)

    def get_reported_ranges(self) -> dict[str, Range]:
        return {"worth": (0, 1)}

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        return super().params_to_dataset(params).assign(worth=(("cluster", "item"), softmax(params["score"], axis=-1)))

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        return super().format_summary(params) | self.format_item_values("worth", softmax(params["score"], axis=-1))


@dataclass(frozen=True, eq=False)
class WorthPrior(Prior, tag="plackett-luce.prior"):
    """Worths are Dirichlet(`worth_concentration`): independent gamma variables, divided by their sum.

    The gamma prior is conjugate given a latent exponential waiting time for each choice (Caron and Doucet 2012).
    """

    model: PlackettLuceModel
    worth_concentration: Any = 1.0

    def get_hyperparameter_shape(self, name: str) -> tuple[int, ...]:
        return (len(self.model.items),)

    def is_shared_hyperparameter(self, name: str) -> bool:
        return False

    def compute_log_prior(self, params: Params) -> Array:
        worths = softmax(params["score"], axis=-1)
        return np.asarray(compute_dirichlet_log_density(worths, self.worth_concentration).sum(axis=1))

    def sample_params(self, shape: tuple[int, int], rng: np.random.Generator) -> Params:
        return self.model.worths_to_params(
            sample_scaled_gammas(np.full((*shape, len(self.model.items)), self.worth_concentration), rng)
        )

    def project_to_support(self, params: Params) -> Params:
        return self.model.worths_to_params(softmax(params["score"], axis=-1) + 1e-4 / len(self.model.items))

    def sample_conditional(self, context: GibbsContext, statistics: Array, sizes: Array, previous: Params) -> Params:
        worths = softmax(previous["score"].reshape(sizes.size, -1), axis=1)
        # The likelihood does not depend on the sum of the gamma variables, so it is sampled from the prior.
        concentrations = np.broadcast_to(self.worth_concentration, previous["score"].shape).reshape(worths.shape)
        gamma_sums = context.rng.standard_gamma(concentrations.sum(axis=1, keepdims=True)) + 1e-300
        counts = np.ascontiguousarray(statistics.reshape(sizes.size, -1))
        wins, exposure = luce_kernels.sample_latent_times(context.prepared_data.lattice, worths, counts, context.rng)
        gammas = sample_scaled_gammas(concentrations + wins, context.rng) / (gamma_sums + exposure)
        return self.model.worths_to_params(gammas.reshape(previous["score"].shape))

    def to_unconstrained(self, params: Params) -> Array:
        reference = {"score": params["score"][0]}
        return self.model.create_transform(reference).to_unconstrained(params)

    def from_unconstrained(self, vector: Array, n_clusters: int) -> tuple[Params, Array]:
        log_worths = expand_contrasts(vector, n_clusters)
        log_density = (self.worth_concentration * log_softmax(log_worths, axis=2)).sum(axis=(1, 2))
        return {"score": self.model.project_coefficients(log_worths)}, log_density

    def get_variables(self, params: Params) -> dict[str, Variable]:
        return {"worth": Variable(("item",), softmax(params["score"], axis=-1))}

    def get_coords(self) -> dict[str, Any]:
        return {"item": create_index(self.model.items)}
