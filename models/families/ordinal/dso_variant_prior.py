"""The priors of DSO clusters with a step limit or a precision trend, and their MCMC steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import betaln, xlog1py, xlogy

from mixzoo.core.arrays import Array, Params
from mixzoo.models.families.ordinal.dso_variant_kernels import run_collapsed_metropolis
from mixzoo.models.families.ordinal.mode_prior import ModePrior
from mixzoo.models.families.precision_trend import (
    MAX_TREND,
    compute_trend_log_prior,
    sample_trends,
    validate_trend_location,
)
from mixzoo.models.parameters.constraints import MIN_POSITIVE
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.priors import GibbsContext, Variable

CANDIDATE_COUNT = 8  # of each column of each cluster, in one update
COLLAPSED_PROPOSAL_RATE = 0.3  # the probability that a column of a cluster gets a collapsed step in an iteration


@dataclass(frozen=True, eq=False)
class DSOVariantPrior(ModePrior, tag="dso-variant.prior"):
    """Modes follow `mode_probability`, and precisions are Beta(`precision_a`, `precision_b`)."""

    model: Any  # a DSOVariantModel
    precision_a: Any = 1.0
    precision_b: Any = 1.0

    has_collapsed_step = True

    def sample_params(self, shape: tuple[int, int], rng: np.random.Generator) -> Params:
        modes = self.sample_modes(shape, rng)
        precisions = rng.beta(self.precision_a, self.precision_b, modes.shape)
        return {"mode": modes, "precision": np.clip(precisions, MIN_POSITIVE, 1 - 2**-53)}

    def compute_column_log_prior(self, params: Params) -> Array:
        """The log prior density (run, cluster, column); -inf outside the support."""
        a, b, precisions = self.precision_a, self.precision_b, params["precision"]
        is_valid = (precisions > 0) & (precisions < 1)
        precisions = np.where(is_valid, precisions, 0.5)
        log_density = xlogy(a - 1, precisions) + xlog1py(b - 1, -precisions) - betaln(a, b)
        return np.where(is_valid, log_density + self.compute_mode_log_prior(params["mode"]), -np.inf)

    def compute_log_prior(self, params: Params) -> Array:
        return np.asarray(self.compute_column_log_prior(params).sum(axis=(1, 2)))

    def project_to_support(self, params: Params) -> Params:
        return params | {"precision": np.clip(params["precision"], 0.01, 0.99)}

    def _sample_directions(self, sizes: Array, rng: np.random.Generator) -> Params:
        """A symmetric random increment of each continuous parameter, for clusters of `sizes` (run, cluster)."""
        shape = (*sizes.shape, len(self.model.columns))
        return {"precision": rng.normal(0, 0.5, shape) / np.sqrt(4 + sizes[..., np.newaxis])}

    def _compute_probabilities(self, params: Params) -> Array:
        """The cells' probabilities. Proposals outside the support get arbitrary positive values."""
        precisions = np.clip(params["precision"], 0, 1)
        trends = {"trend": np.clip(params["trend"], -MAX_TREND, MAX_TREND)} if "trend" in params else {}
        probabilities = self.model.compute_probabilities(params | {"precision": precisions} | trends)
        return np.asarray(np.maximum(probabilities, MIN_POSITIVE))

    def _select_candidates(
        self, candidates: Params, statistics: Array, rng: np.random.Generator, *, includes_prior: bool = True
    ) -> Params:
        """Sample one of `candidates` (candidate, run, cluster, column) for each column of each cluster."""
        shape = candidates["mode"].shape
        log_weights = self.model.sum_by_column(statistics * np.log(self._compute_probabilities(candidates)))
        if includes_prior:
            stacked = {name: array.reshape(-1, *shape[2:]) for name, array in candidates.items()}
            log_weights += self.compute_column_log_prior(stacked).reshape(shape)
        selected = (log_weights + rng.gumbel(size=shape)).argmax(axis=0)[np.newaxis]
        return {name: np.take_along_axis(array, selected, axis=0)[0] for name, array in candidates.items()}

    def sample_conditional(self, context: GibbsContext, statistics: Array, sizes: Array, previous: Params) -> Params:
        """Three updates, each within a candidate set that is equally likely to be proposed from any of its members.

        Draws from the prior reach any mode with a precision that suits it. A grid on a random line then moves the
        continuous parameters, first together with a jump of the mode and then alone.
        """
        rng, shape = context.rng, previous["mode"].shape
        draws = self.sample_params((CANDIDATE_COUNT * shape[0], shape[1]), rng)
        candidates = {name: array.reshape(CANDIDATE_COUNT, *shape) for name, array in draws.items()}
        for name, array in candidates.items():
            array[0] = previous[name]
        params = self._select_candidates(candidates, statistics, rng, includes_prior=False)
        for moves_mode in (True, False):
            offsets = np.arange(CANDIDATE_COUNT).reshape(-1, 1, 1, 1) - rng.integers(CANDIDATE_COUNT, size=shape)
            directions = self._sample_directions(sizes, rng)
            candidates = {name: params[name] + offsets * direction for name, direction in directions.items()}
            jumps = rng.integers(self.model.n_levels, size=shape) * moves_mode
            candidates["mode"] = (params["mode"] + offsets * jumps) % self.model.n_levels
            params = self._select_candidates(candidates, statistics, rng)
        return {name: params[name] for name in previous}

    def run_collapsed_step(self, context: GibbsContext, params: Params, memberships: Array) -> Params:
        """Metropolis steps to another mode with the labels marginalized, since modes seldom change given the labels."""
        rng, shape, n_levels = context.rng, params["mode"].shape, self.model.n_levels
        sizes = np.full(shape[:2], context.counts.sum() / shape[1])
        proposal = {name: params[name] + step for name, step in self._sample_directions(sizes, rng).items()}
        jumps = rng.geometric(0.5, shape) * rng.choice([-1, 1], shape)
        proposal["mode"] = (params["mode"] + jumps) % n_levels
        thresholds = self.compute_column_log_prior(params) - self.compute_column_log_prior(proposal)
        thresholds -= rng.standard_exponential(shape)
        targets = np.argwhere((rng.random(shape) < COLLAPSED_PROPOSAL_RATE) & np.isfinite(thresholds)).copy()
        changes = self._compute_probabilities(proposal) / self._compute_probabilities(params) - 1
        data = n_levels.cumsum() - n_levels, context.rows, np.ascontiguousarray(context.counts, float)
        is_accepted = np.zeros(shape, bool)
        is_accepted[*targets.T] = run_collapsed_metropolis(targets, thresholds[*targets.T], changes, *data, memberships)
        return {name: np.where(is_accepted, proposal[name], array) for name, array in params.items()}

    def get_variables(self, params: Params) -> dict[str, Variable]:
        variables = {name: Variable(("column",), array) for name, array in params.items()}
        return variables | {"mode": Variable(("column",), params["mode"] + 1, True)}

    def get_coords(self) -> dict[str, Any]:
        return {"column": create_index(self.model.columns)}

    def compute_discrete_probabilities(self, params: Params) -> xr.Dataset:
        return self.tabulate_modes(params["mode"])


@dataclass(frozen=True, eq=False)
class DSOTrendPrior(DSOVariantPrior, tag="dso-trend.prior"):
    """Estimated trends are Normal(`trend_location`, `trend_scale`), truncated to their range."""

    trend_location: Any = 0.0
    trend_scale: Any = 1.0

    def __post_init__(self) -> None:
        validate_trend_location(self.trend_location)

    def sample_params(self, shape: tuple[int, int], rng: np.random.Generator) -> Params:
        params = super().sample_params(shape, rng)
        trends = sample_trends(self.trend_location, self.trend_scale, params["mode"].shape, rng)
        return params | {"trend": np.where(self.model.has_free_trend, trends, 0)}

    def compute_column_log_prior(self, params: Params) -> Array:
        trend_terms = compute_trend_log_prior(params["trend"], self.trend_location, self.trend_scale)
        return super().compute_column_log_prior(params) + np.where(self.model.has_free_trend, trend_terms, 0)

    def _sample_directions(self, sizes: Array, rng: np.random.Generator) -> Params:
        directions = super()._sample_directions(sizes, rng)
        steps = rng.normal(0, 5, directions["precision"].shape) / np.sqrt(25 + sizes[..., np.newaxis])
        return directions | {"trend": steps * self.model.has_free_trend}
