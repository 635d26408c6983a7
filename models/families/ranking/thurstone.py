"""Thurstone's model, in which a ranking is the order of independent normal utilities."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import erfcx

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.messages import Advice
from mixzoo.models.component import ComponentModel
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.families.ranking.encoder import validate_training_items
from mixzoo.models.families.ranking.lattice import thurstone_kernels
from mixzoo.models.families.ranking.lattice.circuit import Circuit, build_circuit
from mixzoo.models.families.ranking.lattice.model import LatticeData, LatticeModel
from mixzoo.models.families.ranking.lattice.utility import Contrasts, UtilityModel, parse_item_parameter
from mixzoo.models.families.ranking.luce import PlackettLuceModel
from mixzoo.models.family import Family
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs

MAX_ITEMS = 100  # with more, typical rankings approach the smallest probability that the quadrature represents
MAX_MEAN_DIFFERENCE = 10.0  # between adjacent means: the lower item then wins with probability 1e-12
# The margin of the panels beyond the extreme means, and the maximum change of a logarithm across one panel.
FINE_QUADRATURE, COARSE_QUADRATURE = (6.6, 6.0), (5.5, 15.0)
MAX_CIRCUIT_EDGES = 4_000_000


@dataclass(frozen=True, repr=False)
class Thurstone(Family, tag="thurstone"):
    """Thurstone's (1927) model with independent utilities of unit variance, for `Rankings`.

    Each item has a normal utility with mean `mean` (ξ), and the highest utility comes first:

        p(x) = P(Z[x_1] > ... > Z[x_m]),   Z ~ N(ξ, I)

    A cluster's means sum to 0. The probability is computed by quadrature, to about eight digits. A ranking
    of some items follows the same model on those alone. Ties and missing positions are marginalized.
    """

    data_kind = DataKind.RANKING
    description = "rankings, as the order of normal scores"

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        return _create_model(validate_training_items(data, weights))

    def declare(self, *, mean: Any, items: Sequence[Hashable] | None = None) -> tuple[ComponentModel, Params]:  # type: ignore[override]
        names, means = parse_item_parameter("mean", mean, items, 2)
        if np.ptp(means, axis=1).max() > MAX_MEAN_DIFFERENCE * MAX_ITEMS:
            raise MixzooError(
                f"A cluster's means must lie within {MAX_MEAN_DIFFERENCE * MAX_ITEMS:g}; utilities have variance 1.",
                parameter="mean",
            )
        return _create_model(names), {"score": _subtract_mean(means)}


def _subtract_mean(values: Array) -> Array:
    return np.asarray(values - values.sum(axis=-1, keepdims=True) / values.shape[-1])


def _create_model(items: tuple[Hashable, ...]) -> ComponentModel:
    if len(items) > MAX_ITEMS:
        advice = Advice("PlackettLuce", "--model plackett-luce")
        raise DataError(t"Thurstone takes up to {MAX_ITEMS} items, not {len(items)}. Use {advice}.", value=len(items))
    return ThurstoneModel(items)


class CircuitData(LatticeData):
    """Adds the rows' circuit. Beyond `MAX_CIRCUIT_EDGES`, it is rebuilt in partitions on each use, to bound memory."""

    def __init__(self, rows: Array, model: LatticeModel) -> None:
        super().__init__(rows, model)
        sorted_rows, n_partitions = np.lexsort(self.lattice.order.T[::-1]), 1 + self.n_edges // MAX_CIRCUIT_EDGES
        self.row_partitions = np.array_split(sorted_rows, n_partitions)
        self.cached_circuits = [build_circuit(self.lattice, sorted_rows)] if n_partitions == 1 else []

    def generate_circuits(self) -> Iterable[Circuit]:
        return self.cached_circuits or (build_circuit(self.lattice, rows) for rows in self.row_partitions)


class ThurstoneModel(UtilityModel, tag="thurstone.model"):
    """The coefficients are the mean utilities, normalized to sum to 0."""

    max_state_count = 2_500

    @property
    def parameter_specs(self) -> ParameterSpecs:
        return {"score": ParameterSpec(("item",), Contrasts(_subtract_mean))}

    def prepare_data(self, rows: Array) -> CircuitData:
        return CircuitData(rows, self)

    def estimate_iteration_cost(self, prepared_data: LatticeData) -> float:
        return len(prepared_data.inverse_indices) + (15.0 + 2 * len(self.items)) * prepared_data.n_edges

    def get_surrogate_model(self) -> ComponentModel:
        return PlackettLuceModel(self.items)

    def compute_logp_and_gradient(
        self, prepared_data: Any, coefficients: Array, weights: Array, is_approximate: bool = False
    ) -> tuple[Array, Array]:
        logp, gradient = np.zeros((len(coefficients), len(prepared_data.codes))), np.zeros(coefficients.shape)
        quadrature = COARSE_QUADRATURE if is_approximate else FINE_QUADRATURE
        for circuit in prepared_data.generate_circuits():
            thurstone_kernels.accumulate_logp_and_gradient(circuit, coefficients, weights, quadrature, logp, gradient)
        return logp, _subtract_mean(gradient)  # the exact gradient sums to 0

    def compute_pair_information(self, differences: Array) -> Array:
        hazard = np.sqrt(2 / np.pi) / erfcx(-np.minimum(differences, 40) / 2)
        return np.asarray(1.375 * hazard * (hazard + differences / np.sqrt(2)))  # exact for two equal items

    def project_coefficients(self, coefficients: Array) -> Array:
        if np.ptp(coefficients) <= MAX_MEAN_DIFFERENCE:
            return _subtract_mean(coefficients)
        order = np.argsort(coefficients, axis=1)
        sorted_means = np.take_along_axis(coefficients, order, axis=1)
        differences = np.diff(sorted_means, axis=1, prepend=coefficients.min(axis=1, keepdims=True))
        means = np.empty(coefficients.shape)
        np.put_along_axis(means, order, np.minimum(differences, MAX_MEAN_DIFFERENCE).cumsum(axis=1), axis=1)
        return _subtract_mean(means)

    def sample_noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.standard_normal(shape)

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        return super().params_to_dataset(params).assign(mean=(("cluster", "item"), params["score"]))

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        return super().format_summary(params) | self.format_item_values("mean", params["score"])
