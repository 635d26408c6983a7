"""A uniform noise component beside the clusters (Banfield and Raftery 1993).

Its weight is not stored: the clusters' mixing weights sum to 1 minus it. Wherever an array has an entry for each
component, the noise comes after the clusters.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Advice
from mixzoo.core.serialization import Saveable
from mixzoo.models.encoders.base import Encoder

NOISE_LABEL = -1
NOISE_OPTION = Advice("noise=True", "--noise")
MIN_NOISE_WEIGHT = 1e-12  # positive, so that an extreme new row is noise even if no training row was
MAX_NOISE_DECAY = 100  # the factor by which one M step may lower the weight


def compute_noise_weights(weights: Array) -> Array:
    """The weight (..., 1) of the noise, from the clusters' `weights` (..., cluster)."""
    return np.maximum(1 - weights.sum(axis=-1, keepdims=True), MIN_NOISE_WEIGHT)


def estimate_noise_weights(sizes: Array, total_weight: float, previous_weights: Array) -> Array:
    """The M step: the proportion (run, 1) of `total_weight` that is not in the clusters' `sizes` (run, cluster).

    An extrapolated proportion can be negative. From a weight near 0, EM would rise too slowly to pass its tolerance.
    """
    minimum = compute_noise_weights(previous_weights) / MAX_NOISE_DECAY
    return np.maximum(compute_noise_weights(sizes / total_weight), minimum)


@dataclass(frozen=True, eq=False)
class UniformNoise(Saveable, tag="uniform-noise"):
    """Independent uniform variables between `lower` and `upper`, which hold encoded values for each block.

    The density keeps its value outside these bounds, so that an extreme new row is noise.
    """

    lower: tuple[Array, ...]
    upper: tuple[Array, ...]

    @classmethod
    def from_rows(cls, encoders: Sequence[Encoder], rows: Sequence[Array]) -> UniformNoise:
        """The bounding box of the encoded `rows` of each block."""
        boxes = []
        for encoder, block in zip(encoders, rows, strict=True):
            if (box := encoder.compute_bounds(block)) is None:
                raise MixzooError(
                    t"{NOISE_OPTION} needs a uniform distribution on every block, and none is defined for"
                    t" {format_values(encoder.variables)}. It covers measurements, levels and counts with a common"
                    t" range, but not rankings, curves or counts given their total. Omit the option or that block.",
                    parameter="noise",
                )
            if not encoder.is_discrete and not (has_range := box[1] > box[0]).all():
                name = encoder.variables[has_range.argmin()]
                raise DataError(
                    t"Column {name!r} is constant, so {NOISE_OPTION} has no range for it. Leave the column out.",
                    column=name,
                )
            boxes.append(box)
        return cls(*zip(*boxes, strict=True))

    def compute_widths(self, block_index: int, encoder: Encoder) -> Array:
        """The length of each variable's range or, if it is discrete, its number of values."""
        return np.asarray(self.upper[block_index] - self.lower[block_index] + encoder.is_discrete)

    def compute_log_density(self, encoders: Sequence[Encoder], rows: Sequence[Array]) -> Array:
        """The log-density of each row's observed values."""
        log_density = np.zeros(len(rows[0]))
        for index, encoder in enumerate(encoders):
            log_density -= _find_observed(encoder, rows[index]) @ np.log(self.compute_widths(index, encoder))
        return log_density

    def replace_rows(
        self, encoders: Sequence[Encoder], rows: Sequence[Array], is_noise: Array, rng: np.random.Generator
    ) -> tuple[Array, ...]:
        """`rows` with uniform draws for the observed values of the rows that `is_noise` selects."""
        result = list(rows)
        for index, encoder in enumerate(encoders):
            block, widths = rows[index].copy(), self.compute_widths(index, encoder)
            offsets = rng.random((is_noise.sum(), len(widths))) * widths
            draws = self.lower[index] + (np.floor(offsets) if encoder.is_discrete else offsets)
            is_observed = _find_observed(encoder, block[is_noise])
            block[is_noise, : len(widths)] = np.where(is_observed, draws, block[is_noise, : len(widths)])
            result[index] = block
        return tuple(result)


def _find_observed(encoder: Encoder, rows: Array) -> Array:
    return ~np.isnan(np.column_stack(list(encoder.to_numeric_columns(rows).values())))
