"""An ordinal response as the interval in which a latent Gaussian variable falls."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Argument
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.component import ComponentModel, MStepOptions
from mixzoo.models.families.levels import LevelModel
from mixzoo.models.families.ordinal.family import OrdinalFamily
from mixzoo.models.families.ordinal.latent_kernels import MIN_MASS, PSEUDOCOUNT, compute_masses, maximize_params
from mixzoo.models.identification import Parameterization
from mixzoo.models.parameters.constraints import POSITIVE, Constraint, Simplex
from mixzoo.models.parameters.labels import resolve_column_names, validate_parameter
from mixzoo.models.parameters.partially_fixed import PartiallyFixed
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs, label_params


@dataclass(frozen=True, repr=False)
class LatentGaussian(OrdinalFamily, tag="latent-gaussian"):
    """A Gaussian with a `mean` (μ) and an `sd` for each cluster and column, discretized at shared thresholds.

    With t(x) the `threshold` above level x, p(x) = Φ((t(x) - μ) / sd) - Φ((t(x - 1) - μ) / sd). Each column
    has separate thresholds, and columns are independent within a cluster.

    Location and scale are those of the levels' positions 1 to m: the first threshold is 1.5 and the last
    m - 0.5. If an end of the scale is never observed, the outermost thresholds with responses on both sides
    are fixed instead. With two levels, sd is 1.

    Parameters
    ----------
    levels
        As for `DSO`.
    """

    description = "ordinal answers, as a Gaussian cut at thresholds"

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        return LatentGaussianModel(*self._find_scales(data, weights))

    def declare(  # type: ignore[override]
        self, *, mean: Any, sd: Any, threshold: Any = None, columns: Sequence[Hashable] | None = None
    ) -> tuple[ComponentModel, Params]:
        """`threshold` is one list, or a list per column padded with NaN; by default 1.5, 2.5 and so on."""
        names = resolve_column_names(mean, columns)
        model = LatentGaussianModel(names, self._get_declared_levels(names))
        shape = len(pd.DataFrame(mean)), len(names)
        is_default = threshold is None
        thresholds = model.get_default_params()["threshold"] if is_default else _validate_thresholds(threshold, model)
        return model, {
            "mean": validate_parameter("mean", mean, shape),
            "sd": validate_parameter("sd", sd, shape, 1e-100),
            "threshold": np.tile(thresholds, (shape[0], 1)),
        }


def _validate_thresholds(threshold: Any, model: LatentGaussianModel) -> Array:
    """The user's `threshold` as one vector, column after column."""
    argument = Argument("threshold")
    try:
        padded = np.array(threshold, float, ndmin=3)
        padded = np.broadcast_to(padded, (len(padded), len(model.columns), padded.shape[-1]))
    except TypeError, ValueError:
        raise MixzooError(t"{argument} must be one list of numbers, or one for each column, padded with NaN.") from None
    if not np.array_equal(padded, padded[[0] * len(padded)], equal_nan=True):
        raise MixzooError(t"{argument} must be the same in every cluster.")
    by_column = [values[~np.isnan(values)] for values in padded[0]]
    for name, n_levels, values in zip(model.columns, model.n_levels, by_column, strict=True):
        if len(values) != n_levels - 1 or np.isinf(values).any() or (np.diff(values) < 0).any():
            raise MixzooError(
                f"Column {name!r} needs {n_levels - 1} finite thresholds in increasing order, not {values.tolist()}.",
                parameter="threshold",
                column=name,
                value=values.tolist(),
            )
    return np.concatenate(by_column)


@dataclass(frozen=True)
class OrderedThresholds(Constraint):
    """The last axis is increasing segments of `sizes` entries. The first and last entry of a segment are fixed.

    The differences within a segment, divided by its range, lie on a simplex.
    """

    sizes: tuple[int, ...]

    @cached_property
    def _n_interior_entries(self) -> int:
        return sum(max(size - 2, 0) for size in self.sizes)

    def count_free(self, shape: tuple[int, ...]) -> int:
        return math.prod(shape[:-1]) * self._n_interior_entries

    def to_unconstrained(self, values: Array, reference: Array) -> Array:
        vectors = [
            Simplex().to_unconstrained(np.diff(values[..., span]), np.diff(reference[..., span]))
            for span in self._iterate_free_segments()
        ]
        return np.hstack([np.empty((len(values), 0)), *vectors])

    def from_unconstrained(self, vector: Array, reference: Array) -> Array:
        values, start = np.repeat(reference[np.newaxis], len(vector), axis=0), 0
        for span in self._iterate_free_segments():
            segment = reference[..., span]
            stop = start + segment[..., 1:-1].size
            fractions = Simplex().from_unconstrained(vector[:, start:stop], np.diff(segment)).cumsum(axis=-1)
            first, last = segment[..., :1], segment[..., -1:]
            values[..., span.start + 1 : span.stop - 1] = first + (last - first) * fractions[..., :-1]
            start = stop
        return values

    def _iterate_free_segments(self) -> Iterator[slice]:
        for end, size in zip(np.cumsum(self.sizes), self.sizes, strict=True):
            if size > 2:
                yield slice(end - size, end)


class LatentGaussianModel(LevelModel, tag="latent-gaussian.model"):
    """The parameter `threshold` holds the m - 1 thresholds of the first column, then of the second, and so on."""

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        """Two thresholds fix the location and scale of a column. With two levels, one threshold and `sd` do."""
        non_binary_columns = tuple(np.flatnonzero(self.n_levels > 2).tolist())
        return {
            "mean": ParameterSpec(("column",)),
            "sd": ParameterSpec(("column",), PartiallyFixed(POSITIVE, non_binary_columns)),
            "threshold": ParameterSpec(
                ("cut",), OrderedThresholds(tuple((self.n_levels - 1).tolist())), is_shared=True
            ),
        }

    @cached_property
    def last_cells(self) -> Array:
        """The cell of each column's highest level."""
        return np.cumsum(self.n_levels) - 1

    def get_default_params(self) -> Params:
        thresholds = np.concatenate([np.arange(1.5, n_levels) for n_levels in self.n_levels])
        return {"mean": (self.n_levels + 1) / 2, "sd": np.maximum(self.n_levels / 3, 1), "threshold": thresholds}

    def compute_probabilities(self, params: Params) -> Array:
        values = (params[name].reshape(-1, params[name].shape[-1]).copy() for name in ("mean", "sd", "threshold"))
        return compute_masses(*values, self.n_levels).reshape(*params["mean"].shape[:-1], -1)

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        counts = np.maximum(statistics, 0, order="C")
        mean, sd, threshold = (previous[name].copy() for name in ("mean", "sd", "threshold"))
        tolerance = 1e-4 if options.is_generalized else 1e-10
        maximize_params(counts, mean, sd, threshold, self.n_levels, options.search_level, tolerance)
        if len(binary_columns := np.flatnonzero(self.n_levels == 2)):
            upper_cells = self.last_cells[binary_columns]
            upper, lower = counts[..., upper_cells] + 1e-300, counts[..., upper_cells - 1] + 1e-300
            mean[..., binary_columns] = 1.5 + ndtri(np.clip(upper / (upper + lower), PSEUDOCOUNT, 1 - PSEUDOCOUNT))
            sd[..., binary_columns] = 1
            threshold[..., upper_cells - binary_columns - 1] = 1.5
        return {"mean": mean, "sd": sd, "threshold": threshold}

    def compute_score(self, e_step: EStepResult) -> Params:
        """Raising a threshold moves probability from the level above it to the level below, at the density there."""
        params, n_thresholds = e_step.params, self.n_levels - 1
        columns = np.arange(len(self.columns)).repeat(n_thresholds)
        cells_below, starts = np.arange(len(columns)) + columns, n_thresholds.cumsum() - n_thresholds
        sd = params["sd"][..., columns]
        z = (params["threshold"] - params["mean"][..., columns]) / sd
        ratios = e_step.statistics / np.maximum(self.compute_probabilities(params), MIN_MASS)
        density = np.exp(-0.5 * z**2) / (math.sqrt(2 * math.pi) * sd)
        threshold_score = density * (ratios[..., cells_below] - ratios[..., cells_below + 1])
        return {
            "mean": -np.add.reduceat(threshold_score, starts, axis=-1),
            "sd": -np.add.reduceat(threshold_score * z, starts, axis=-1),
            "threshold": threshold_score,
        }

    def get_parameterization(self, params: Params) -> Parameterization:
        center, column_count = self.get_default_params(), len(self.columns)

        def to_params(coordinates: Array) -> Params:
            mean, log_sd, threshold = np.split(coordinates, [column_count, 2 * column_count], axis=-1)
            return {
                "mean": center["mean"] + center["sd"] * mean / 2,
                "sd": center["sd"] * np.exp(log_sd / 4 - 0.25),
                "threshold": center["threshold"] + threshold / 8,
            }

        return Parameterization(2 * column_count + len(center["threshold"]), to_params, len(center["threshold"]))

    def label_reported_params(self, params: Params) -> dict[Hashable, Any]:
        dataset = label_params(self.parameter_specs, params, {})
        upper_thresholds = np.insert(params["threshold"], np.cumsum(self.n_levels - 1), np.nan, axis=1)
        return {"mean": dataset["mean"], "sd": dataset["sd"], "threshold": self.label_cells(upper_thresholds)}

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        return {
            f"{name}: latent mean (sd)": [f"{mean:.3g} ({sd:.3g})" for mean, sd in zip(means, sds, strict=True)]
            for name, means, sds in zip(self.columns, params["mean"].T, params["sd"].T, strict=True)
        }
