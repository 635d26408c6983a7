"""The result type of every predictive distribution."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Advice, Argument
from mixzoo.core.validation import RandomState, create_rng, validate_integer
from mixzoo.models.parameters.labels import validate_parameter
from mixzoo.models.predictive_mixture import PredictiveMixture

MAX_CHUNK_ATOMS = 1_000_000  # held in memory at once
BISECTION_STEPS = 45


@dataclass(frozen=True, eq=False, repr=False)
class Predictive:
    """The predictive distribution of a response in each row.

    For a numeric response, `expected` (row,) holds the means, and `atoms` computes the distributions of a slice of
    rows. For a categorical one, `expected` (row, class) holds the probabilities of `classes`.
    """

    expected: Array
    index: pd.Index
    atoms: Callable[[slice], PredictiveMixture] | None = None
    classes: Array | None = None

    def __len__(self) -> int:
        return len(self.expected)

    @classmethod
    def mixture(cls, parts: Sequence[Predictive], weights: Any) -> Predictive:
        """The weighted mixture of several predictions of the same rows."""
        first, weights = parts[0], validate_parameter("weights", weights, (len(parts),), 0)
        if not weights.any():
            raise MixzooError(t"{Argument('weights')} must include a positive weight.")
        if any(not part.index.equals(first.index) for part in parts):
            raise MixzooError(t"{Argument('parts')} must be predictions of the same rows.")
        if any(not np.array_equal(np.asarray(part.classes), np.asarray(first.classes)) for part in parts):
            raise MixzooError(t"{Argument('parts')} must be predictions of the same classes, or all numeric.")
        components = [(weight, part) for weight, part in zip(weights / weights.sum(), parts, strict=True) if weight > 0]

        def compute_atoms(span: slice) -> PredictiveMixture:
            mixtures = [(weight, part._compute_atoms(span)) for weight, part in components]
            return PredictiveMixture(
                np.hstack([atoms.values for _, atoms in mixtures]),
                np.hstack([weight * atoms.weights for weight, atoms in mixtures]),
                np.hstack([atoms.scales for _, atoms in mixtures]),
            )

        expected = np.sum([weight * part.expected for weight, part in components], axis=0)
        return cls(expected, first.index, compute_atoms if first.classes is None else None, first.classes)

    @property
    def mean(self) -> Array:
        """The mean of each row."""
        if self.classes is None:
            return self.expected.copy()
        if self.classes.dtype.kind not in "biuf":
            raise MixzooError(t"Non-numeric classes have no mean{Advice('; use .probabilities or .labels', '')}.")
        return np.asarray(self.expected @ self.classes)

    @property
    def probabilities(self) -> pd.DataFrame:
        """The probability of each class in each row."""
        if self.classes is None:
            raise MixzooError(t"A numeric response has no classes{Advice('; use .mean or .quantile', '')}.")
        return pd.DataFrame(self.expected, self.index, self.classes, copy=True)

    @property
    def labels(self) -> Array:
        """The most probable class of each row."""
        return self._decode_values(self.probabilities.to_numpy().argmax(axis=1))

    def quantile(self, q: Any) -> Array:
        """The smallest value whose cumulative probability is at least `q`, shaped ``(row, *q.shape)``."""
        levels = validate_parameter("q", q, np.shape(q), 0, 1)
        chunks = [_compute_quantiles(atoms, levels.ravel()) for atoms in self._iterate_chunks()]
        return self._decode_values(np.vstack(chunks).reshape(len(self), *levels.shape))

    def interval(self, level: float = 0.9) -> Array:
        """The central interval of each row, shaped (row, 2)."""
        tail = (1 - float(validate_parameter("level", level, (), 0, 1))) / 2
        return self.quantile([tail, 1 - tail])

    def sample(self, n: int = 1000, random_state: RandomState = None) -> Array:
        """Draws, shaped (draw, row)."""
        n, rng, chunks = validate_integer("n", n, 1), create_rng(random_state), []
        for values, weights, scales in self._iterate_chunks():
            repeats = rng.multinomial(n, weights / weights.sum(axis=1, keepdims=True)).ravel()
            values, scales = (np.repeat(array.ravel(), repeats).reshape(-1, n) for array in (values, scales))
            chunks.append(rng.permuted(values + scales * rng.standard_normal(values.shape), axis=1))
        return self._decode_values(np.vstack(chunks).T)

    def to_frame(self, level: float = 0.9) -> pd.DataFrame:
        """Each row's `prediction`, with its interval from `low` to `high`, or with its class probabilities."""
        if self.classes is not None:
            labels = pd.Series(self.labels, self.index, name="prediction")
            return pd.concat([labels, self.probabilities.add_prefix("p_")], axis=1)
        return pd.DataFrame(np.c_[self.expected, self.interval(level)], self.index, ["prediction", "low", "high"])

    def to_arviz(self, n: int = 1000, observed: Any = None, random_state: RandomState = None) -> xr.DataTree:
        """ArviZ data with draws of `y` as `posterior_predictive`, and any `observed` responses."""
        coords = {"row": self.index.to_flat_index().to_numpy()}
        draws = {"y": (("chain", "draw", "row"), self.sample(n, random_state)[np.newaxis])}
        groups = {"posterior_predictive": xr.Dataset(draws, {"chain": [0], "draw": np.arange(n), **coords})}
        if observed is not None:
            groups["observed_data"] = xr.Dataset({"y": ("row", np.asarray(observed))}, coords)
        return xr.DataTree.from_dict(groups)

    def __repr__(self) -> str:
        head = Predictive(self.expected[:5], self.index[:5], self.atoms, self.classes).to_frame()
        suffix = ", with 90% intervals" if self.classes is None else ""
        return f"Predictive distributions of {len(self):,} rows{suffix}\n{head}"

    def _compute_atoms(self, span: slice) -> PredictiveMixture:
        if self.atoms:
            return self.atoms(span).broadcast_fields()
        return PredictiveMixture(np.arange(self.expected.shape[1]), self.expected[span]).broadcast_fields()

    def _iterate_chunks(self) -> Iterator[PredictiveMixture]:
        """The number of atoms per row is unknown in advance, so chunks start small and grow."""
        start, size = 0, 16
        while start < len(self):
            atoms = self._compute_atoms(slice(start, min(start + size, len(self))))
            yield atoms
            start, size = start + size, max(1, min(4 * size, MAX_CHUNK_ATOMS // atoms.weights.shape[1]))

    def _decode_values(self, values: Array) -> Array:
        return values if self.classes is None else self.classes[values.astype(int)]


def _compute_quantiles(atoms: PredictiveMixture, levels: Array) -> Array:
    """Quantiles (row, level): exact for point masses, and by bisection of the CDF if any atom is normal."""
    values, weights, scales = atoms
    if not scales.any():
        order = np.argsort(values, axis=1)
        cumulative = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
        ranks = [(cumulative < np.maximum(level - 1e-12, 1e-300) * cumulative[:, -1:]).sum(axis=1) for level in levels]
        return np.take_along_axis(values, np.take_along_axis(order, np.transpose(ranks), axis=1), axis=1)
    low = np.tile((values - 9 * scales).min(axis=1, keepdims=True), len(levels))
    high = np.tile((values + 9 * scales).max(axis=1, keepdims=True), len(levels))
    positive_scales = np.maximum(scales, 1e-150)[:, np.newaxis]
    for _ in range(BISECTION_STEPS):
        midpoints = (low + high) / 2
        atom_cdfs = ndtr((midpoints[..., np.newaxis] - values[:, np.newaxis]) / positive_scales)
        is_below = np.vecdot(atom_cdfs, weights[:, np.newaxis]) < levels
        low, high = np.where(is_below, midpoints, low), np.where(is_below, high, midpoints)
    return np.asarray(high)
