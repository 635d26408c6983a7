"""Mallows' model, in which a ranking's probability decays exponentially with its Kendall distance from a center."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import expit

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Argument
from mixzoo.models.component import ComponentModel, MStepOptions
from mixzoo.models.e_steps.tabulated import TabulatedEStep
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.families.ranking.centered import CenteredModel, create_centered_params, parse_centers
from mixzoo.models.families.ranking.completions import get_position_codes, group_by_shape
from mixzoo.models.families.ranking.encoder import validate_training_items
from mixzoo.models.families.ranking.kemeny import apply_move, count_wins, search_kemeny_centers, solve_kemeny_centers
from mixzoo.models.families.ranking.kendall import sample_mallows
from mixzoo.models.families.ranking.lattice import mallows_kernels
from mixzoo.models.families.ranking.lattice.model import LatticeData, LatticeModel, normalize_row_weights
from mixzoo.models.family import Family
from mixzoo.models.parameters.constraints import Range
from mixzoo.models.parameters.labels import validate_parameter
from mixzoo.models.solvers.quasi_newton import maximize_bfgs

MAX_THETA = 30.0  # of a cluster with one unique ranking; its precision still differs from 1
MAX_REFITTED_CENTERS = 8
MAX_EXHAUSTIVE_ITEMS = 14  # up to which the final search for a center is over all orderings


@dataclass(frozen=True, repr=False)
class Mallows(Family, tag="mallows"):
    """Mallows' (1957) model with Kendall's distance d, for `Rankings`.

        p(x) = exp(-θ d(x, μ)) / Z(θ),   Z(θ) = Π over j ≤ m of (1 + exp(-θ) + ... + exp(-(j - 1) θ))

    It is the paired comparison model in which every comparison agrees with `center` (μ) with probability
    `precision`, 1 / (1 + exp(-θ)). A partial ranking has the summed probability of its completions.
    """

    data_kind = DataKind.RANKING
    description = "rankings, by their Kendall distance from a central ordering"

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        return MallowsModel(validate_training_items(data, weights))

    def declare(  # type: ignore[override]
        self, *, center: Any, precision: Any = None, theta: Any = None, items: Sequence[Hashable] | None = None
    ) -> tuple[ComponentModel, Params]:
        if (precision is None) == (theta is None):
            raise MixzooError(t"Mallows takes either {Argument('precision')} or {Argument('theta')}.")
        names, centers = parse_centers(center, items)
        if precision is None:
            precision = expit(validate_parameter("theta", theta, centers.shape[:1]))
        return MallowsModel(names), create_centered_params(centers, precision)


def precision_to_theta(precision: Array) -> Array:
    return np.log(precision / np.maximum(1 - precision, 1e-17))


class MallowsData(LatticeData):
    """Adds `powers` (row, stage): the exponent of each stage's normalizer in the row's probability.

    The orders within a tie sum to the normalizer of that many items, whatever the center.
    """

    def __init__(self, rows: Array, model: LatticeModel) -> None:
        super().__init__(rows, model)
        self.item_codes = np.ascontiguousarray(np.where(self.lattice_mask, 0, self.codes.T), np.int16)
        self.powers = np.full(self.codes.shape, -1.0)
        for shape, shape_rows in group_by_shape(self.codes):
            if not self.lattice_mask[shape_rows[0]]:
                sizes = np.unique(shape, return_counts=True)[1]
            else:  # only the last run of positions is outside the lattice
                codes = np.array(get_position_codes(shape))
                sizes = np.array([0 if -1 in shape else (codes[::-1] != codes[-1]).argmax()])
            self.powers[shape_rows] += (sizes[:, np.newaxis] > np.arange(len(shape))).sum(axis=0)


class WeightedLikelihood:
    """The weighted log-likelihood of many cases, as a function of their centers and θ."""

    def __init__(self, prepared_data: MallowsData, weights: Array) -> None:
        self.prepared_data, self.powers = prepared_data, weights @ prepared_data.powers
        self.lattice_weights = np.ascontiguousarray(weights[:, prepared_data.lattice_mask])
        self.wins = count_wins(prepared_data.mean_positions, weights * ~prepared_data.lattice_mask)
        approximate_wins = self.wins + count_wins(
            prepared_data.mean_positions[prepared_data.lattice_mask], self.lattice_weights
        )
        self.margins = approximate_wins - approximate_wins.transpose(0, 2, 1)

    def __call__(self, cases: Array, centers: Array, thetas: Array) -> tuple[Array, Array]:
        """The log-likelihood of each of `cases`, and its derivative in θ."""
        discordant = np.einsum("cab,cab->c", self.wins[cases], centers[:, :, np.newaxis] > centers[:, np.newaxis])
        moments = mallows_kernels.compute_stage_moments(thetas, centers.shape[1])
        values, means, _ = np.einsum("scj,cj->sc", moments, self.powers[cases])
        values -= thetas * discordant
        if self.lattice_weights.size:
            weights = self.lattice_weights[cases]
            log_sums, distances = mallows_kernels.sum_completions(self.prepared_data.lattice, centers, thetas, weights)
            values, discordant = values + np.einsum("cr,cr->c", log_sums, weights), discordant + distances
        return values, -means - discordant

    def select_centers(self, cases: Array, candidates: Array, thetas: Array) -> Array:
        """The best of each case's `candidates` (case, candidate, item). The first wins ties within rounding error."""
        values = np.array([self(cases, centers.copy(), thetas[cases])[0] for centers in candidates.transpose(1, 0, 2)])
        values[0] += 1e-13
        return candidates[np.arange(len(cases)), values.argmax(axis=0)]

    def refine_center(self, case: int, center: Array, theta: float, options: MStepOptions) -> tuple[Array, float]:
        """A local search over moves of one item, which refits θ for the `MAX_REFITTED_CENTERS` best candidates."""
        while True:
            candidates = _enumerate_neighbors(center[np.newaxis], MAX_EXHAUSTIVE_ITEMS)[0].copy()
            cases, thetas = np.full(len(candidates), case), np.full(len(candidates), theta)
            shortlist = np.append(0, 1 + np.argsort(-self(cases, candidates, thetas)[0][1:])[:MAX_REFITTED_CENTERS])
            candidates, cases = candidates[shortlist], cases[shortlist]
            thetas = self.maximize_thetas(cases, candidates, thetas[shortlist], options)
            best_index = (self(cases, candidates, thetas)[0] + 1e-12 * (shortlist == 0)).argmax()
            center, theta = candidates[best_index], thetas[best_index]
            if best_index == 0:
                return center, theta

    def maximize_thetas(self, cases: Array, centers: Array, initial: Array, options: MStepOptions) -> Array:
        def compute_objective(indices: Array, points: Array) -> tuple[Array, Array]:
            values, gradient = self(cases[indices], centers[indices], points[:, 0].copy())
            return values, gradient[:, np.newaxis]

        def project_thetas(points: Array) -> Array:
            return points.clip(0, MAX_THETA)

        variances = mallows_kernels.compute_stage_moments(initial, centers.shape[1])[2]
        information = np.maximum(-(variances * self.powers[cases]).sum(axis=1), 0).reshape(-1, 1, 1)
        optimum = maximize_bfgs(
            compute_objective, initial[:, np.newaxis], information, project_thetas, options.is_generalized
        )
        return optimum[:, 0].copy()


def _enumerate_neighbors(centers: Array, max_distance: int) -> Array:
    """Shaped (case, candidate, item): `centers`, then those with one item moved by up to `max_distance` positions."""
    positions = np.arange(centers.shape[1])
    moves = [(a, b) for a in positions for b in positions if 0 < abs(a - b) <= max_distance and b != a - 1]
    source, target = np.array([(0, 0), *moves]).T[..., np.newaxis]
    return apply_move(centers[:, np.newaxis], source, target)


class MallowsModel(CenteredModel, LatticeModel, tag="mallows.model"):
    def get_lattice_mask(self, codes: Array) -> Array:
        return np.asarray((codes <= 0).any(axis=1) & (codes > 0).any(axis=1))

    def prepare_data(self, rows: Array) -> MallowsData:
        return MallowsData(rows, self)

    def estimate_iteration_cost(self, prepared_data: MallowsData) -> float:
        return (
            len(prepared_data.inverse_indices)
            + len(prepared_data.codes) * len(self.items) ** 2 / 20
            + prepared_data.n_edges * len(self.items)
        )

    def create_e_step(self, prepared_data: MallowsData, params: Params) -> TabulatedEStep:
        def compute_logp() -> tuple[Array, None]:
            centers, precisions = self.flatten_params(params)
            thetas = precision_to_theta(precisions)
            logp = mallows_kernels.compute_stage_moments(thetas, len(self.items))[0] @ prepared_data.powers.T
            logp -= thetas[:, np.newaxis] * mallows_kernels.count_discordances(prepared_data.item_codes, centers)
            if prepared_data.n_edges:
                logp[:, prepared_data.lattice_mask] += mallows_kernels.sum_completions(
                    prepared_data.lattice, centers, thetas, np.empty((0, 0))
                )[0]
            return logp, None

        shape = (*params["precision"].shape, len(prepared_data.codes))
        return TabulatedEStep(prepared_data.inverse_indices, shape, compute_logp)

    def run_m_step(
        self, prepared_data: MallowsData, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        """For weak orders the Kemeny center is optimal. Otherwise it is one candidate, compared on the likelihood."""
        likelihood = WeightedLikelihood(prepared_data, normalize_row_weights(statistics))
        previous_centers, precisions = self.flatten_params(previous)
        thetas, cases = precision_to_theta(precisions), np.arange(sizes.size)
        is_exhaustive = options.search_level == 2 and len(self.items) <= MAX_EXHAUSTIVE_ITEMS
        margins = likelihood.margins
        centers = (
            solve_kemeny_centers(margins) if is_exhaustive else search_kemeny_centers(margins, previous_centers)[0]
        )
        if prepared_data.n_edges:
            compared = np.flatnonzero((centers != previous_centers).any(axis=1) & (thetas > 0))
            candidates = np.stack([previous_centers, centers], axis=1)[compared]
            centers[compared] = likelihood.select_centers(compared, candidates, thetas)
            if options.search_level == 1:
                compared = np.flatnonzero(thetas > 0)
                centers[compared] = likelihood.select_centers(
                    compared, _enumerate_neighbors(centers[compared], 1), thetas
                )
        thetas = likelihood.maximize_thetas(cases, centers, thetas, options)
        for case in range(sizes.size) if prepared_data.n_edges and options.search_level == 2 else ():
            centers[case], thetas[case] = likelihood.refine_center(case, centers[case], thetas[case], options)
        return self.unflatten_params(centers, expit(thetas), sizes.shape)

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        return sample_mallows(params["center"][labels], precision_to_theta(params["precision"])[labels], rng) + 1

    def get_reported_ranges(self) -> dict[str, Range]:
        return super().get_reported_ranges() | {"theta": (0, np.inf)}

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        return super().params_to_dataset(params).assign(theta=("cluster", precision_to_theta(params["precision"])))

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        thetas = precision_to_theta(params["precision"])
        return {"theta": [f"{value:.3f}" for value in thetas], **super().format_summary(params)}
