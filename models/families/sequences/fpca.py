"""Functional principal components of state sequences: their optimal encodings.

An encoding gives each state x a function a_x(t), and a sequence X the score ∫ a_X(t)(t) dt. The optimal ones maximize
the variance of the score subject to E ∫ a_X(t)(t)² dt = 1. In a basis, that is a generalized eigenvalue problem.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy
import xarray as xr

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.formatting import format_values, to_python_scalar
from mixzoo.core.messages import Argument
from mixzoo.core.validation import validate_integer
from mixzoo.datasets.curves.times import as_times, from_times
from mixzoo.datasets.sequences.points import MISSING
from mixzoo.datasets.sequences.sequences import StateSequences
from mixzoo.datasets.tables.blocks import validate_weights
from mixzoo.models.families.functional.basis import Basis, BSplineBasis
from mixzoo.models.families.sequences.encoder import SequenceEncoder
from mixzoo.models.parameters.labels import create_index

DEFAULT_FUNCTION_COUNT = 10
MAX_COEFFICIENTS = 5000  # states times basis functions
INTERVALS_PER_KNOT = 16  # of the quadrature, which is exact for splines
MAX_CHUNK_VALUES = 1_000_000  # intervals times basis functions
GRID_SIZE = 201
RANK_TOLERANCE = 1e-10


class Spells(NamedTuple):
    """The intervals of positive length over which a state is observed."""

    sequence_indices: Array
    starts: Array
    ends: Array
    codes: Array

    @classmethod
    def from_sequences(cls, sequences: StateSequences) -> Spells:
        if sequences.timing == "panel":
            raise DataError(
                t"fpca needs the states between observations, which {Argument('timing', 'panel')} leaves unknown."
                t" If a state lasts until the next observation, use 'continuous'."
            )
        ends = sequences._compute_spell_ends()
        is_spell = (sequences.codes != MISSING) & (ends > sequences.times)
        return cls(np.nonzero(is_spell)[0], sequences.times[is_spell], ends[is_spell], sequences.codes[is_spell])


class Occupation(NamedTuple):
    """The proportion (interval, state) of all sequences that is observed in each state between consecutive `breaks`."""

    breaks: Array
    proportions: Array

    @classmethod
    def from_spells(cls, spells: Spells, weights: Array, state_count: int) -> Occupation:
        breaks = np.union1d(spells.starts, spells.ends)
        changes, spell_weights = np.zeros((len(breaks), state_count)), weights[spells.sequence_indices]
        np.add.at(changes, (np.searchsorted(breaks, spells.starts), spells.codes), spell_weights)
        np.subtract.at(changes, (np.searchsorted(breaks, spells.ends), spells.codes), spell_weights)
        proportions = np.cumsum(changes, axis=0, out=changes)[:-1]
        proportions[proportions < weights[weights > 0].min() / 2] = 0  # rounding error
        return cls(breaks, proportions)

    def evaluate(self, times: Array) -> Array:
        return self.proportions[np.searchsorted(self.breaks[1:-1], times, "right")]


@dataclass(frozen=True, eq=False, repr=False)
class SequenceFPCA:
    """The result of `fpca` on `StateSequences`.

    Attributes
    ----------
    scores : (sequence, component)
    eigenvalues, explained_variance_ratio : (component,)
        The variances of the scores, with divisor n, and their proportions of the sum over all components.
    """

    encoder: SequenceEncoder
    basis: Basis
    occupation: Occupation
    coefficients: Array  # (state, basis function, component)
    eigenvalues: xr.DataArray
    explained_variance_ratio: xr.DataArray
    scores: xr.DataArray

    @property
    def encodings(self) -> xr.DataArray:
        """(component, time, state), with NaN where no training sequence is in the state."""
        functions = self.functions()
        return functions["encoding"].where(functions["occupation"] > 0)

    def functions(self, times: Any = None) -> xr.Dataset:
        """Each `encoding`, and the `occupation` of each state as a proportion of all sequences, at any times."""
        grid = np.linspace(self.occupation.breaks[0], self.occupation.breaks[-1], GRID_SIZE)
        grid = grid if times is None else as_times(times if np.ndim(times) else [times])[0]
        values = np.einsum("tb,sbc->cts", self.basis.evaluate(grid), self.coefficients)
        variables = {
            "encoding": (("component", "time", "state"), values),
            "occupation": (("time", "state"), self.occupation.evaluate(grid)),
        }
        coords = {"time": from_times(grid, self.encoder.has_dates), "state": create_index(self.encoder.states)}
        return xr.Dataset(variables, {**coords, **self.eigenvalues.coords})

    def transform(self, sequences: StateSequences) -> xr.DataArray:
        """The scores (sequence, component) of new sequences within the training period."""
        sequences = self.encoder.align_sequences(sequences)
        spells, (start, end) = Spells.from_sequences(sequences), self.occupation.breaks[[0, -1]]
        if (is_outside := (spells.starts < start) | (spells.ends > end)).any():
            label = to_python_scalar(sequences.index[spells.sequence_indices[is_outside.argmax()]])
            first, last = from_times([start, end], self.encoder.has_dates)
            raise DataError(f"Sequence {label!r} leaves the period {first} to {last} of the fit; trim it.", row=label)
        integrals = _integrate_indicators(spells, len(sequences), self.basis, self.occupation)
        return _label_scores(integrals @ self.coefficients.reshape(integrals.shape[1], -1), sequences)

    def __repr__(self) -> str:
        ratios = ", ".join(f"{ratio:.1%}" for ratio in self.explained_variance_ratio.values[:8])
        return (
            f"Optimal encodings of {len(self.scores):,} sequences of {format_values(self.encoder.states)}, on"
            f" {self.basis.n} basis functions\nThe first components explain {ratios}."
        )


def _label_scores(scores: Array, sequences: StateSequences) -> xr.DataArray:
    labels, components = sequences.index.to_flat_index().rename("sequence"), np.arange(1, scores.shape[1] + 1)
    return xr.DataArray(scores, {"sequence": labels, "component": components}, ("sequence", "component"), name="score")


def _iterate_quadrature(basis: Basis, breaks: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Chunks of a grid that contains `breaks` and the knots. Consecutive chunks share a point.

    With each come its Gauss-Legendre weights (interval, node), and the basis at the nodes (interval, node, function).
    """
    (start, length), degree = basis.extent, getattr(basis, "degree", 0)
    knots = start + np.linspace(0, length, INTERVALS_PER_KNOT * (basis.n - degree) + 1)
    grid = np.union1d(breaks, knots[(knots > breaks.min()) & (knots < breaks.max())])
    nodes, weights = np.polynomial.legendre.leggauss(max(degree + 1, 4))
    chunk_size = MAX_CHUNK_VALUES // basis.n
    for index in range(0, len(grid) - 1, chunk_size):
        chunk = grid[index : index + chunk_size + 1]
        half_widths = np.diff(chunk)[:, np.newaxis] / 2
        yield chunk, weights * half_widths, basis.evaluate(chunk[:-1, np.newaxis] + (nodes + 1) * half_widths)


def _integrate_indicators(spells: Spells, sequence_count: int, basis: Basis, occupation: Occupation) -> Array:
    """Over each sequence's observed time, the basis times each state's centred indicator: (sequence, coefficient)."""
    state_count = occupation.proportions.shape[1]
    integrals = np.zeros((sequence_count, state_count, basis.n))
    for grid, weights, values in _iterate_quadrature(basis, np.r_[occupation.breaks, spells.starts, spells.ends]):
        increments, probabilities = np.vecmat(weights, values), occupation.evaluate(grid[:-1])
        probabilities /= np.maximum(probabilities.sum(axis=1, keepdims=True), 1e-300)
        is_overlapping = (spells.starts < grid[-1]) & (spells.ends > grid[0])
        indices, starts, ends, codes = (field[is_overlapping] for field in spells)
        starts, ends = (np.searchsorted(grid[:-1], times) for times in (starts, ends))
        antiderivative = np.cumulative_sum(increments, axis=0, include_initial=True)
        np.add.at(integrals, (indices, codes), antiderivative[ends] - antiderivative[starts])
        # This matrix sums an antiderivative's increments over each sequence's spells.
        signs, cells = np.repeat([1.0, -1.0], len(indices)), (np.tile(indices, 2), np.r_[ends, starts])
        differences = scipy.sparse.csr_array((signs, cells), (sequence_count, len(grid)))
        for code, column in enumerate(probabilities.T):
            expected = np.cumulative_sum(column[:, np.newaxis] * increments, axis=0, include_initial=True)
            integrals[:, code] -= differences @ expected
    return integrals.reshape(sequence_count, state_count * basis.n)


def _compute_whitening(basis: Basis, occupation: Occupation) -> Array:
    """Coefficients (coefficient, direction) of encodings that are orthonormal under the occupation of the states."""
    grams = np.zeros((occupation.proportions.shape[1], basis.n, basis.n))
    for grid, weights, values in _iterate_quadrature(basis, occupation.breaks):
        values = values.reshape(-1, basis.n)
        for code, column in enumerate(occupation.evaluate(grid[:-1]).T):
            grams[code] += (values.T * (weights * column[:, np.newaxis]).ravel()) @ values
    blocks = []
    for eigenvalues, axes in zip(*np.linalg.eigh(grams), strict=True):
        is_positive = eigenvalues > RANK_TOLERANCE * eigenvalues[-1]
        blocks.append(axes[:, is_positive] / np.sqrt(eigenvalues[is_positive]))
    return np.asarray(scipy.linalg.block_diag(*blocks))


def compute_encodings(
    sequences: StateSequences, n_components: int | None, basis: Any, sample_weight: Any
) -> SequenceFPCA:
    """`fpca` for `StateSequences`."""
    weights, state_count = validate_weights(sample_weight, sequences.index), len(sequences.states)
    spells = Spells.from_sequences(sequences)
    weights = weights * np.isin(np.arange(len(weights)), spells.sequence_indices)
    if np.count_nonzero(weights) < 2:
        raise DataError("fpca needs at least two sequences of positive weight and positive observed duration.")
    weights = weights / weights.sum()
    basis = BSplineBasis(DEFAULT_FUNCTION_COUNT) if basis is None else basis
    if not isinstance(basis, Basis) or basis.n * state_count > MAX_COEFFICIENTS:
        limit = MAX_COEFFICIENTS // state_count
        raise MixzooError(t"{Argument('basis')} must be one basis of at most {limit} functions, not {basis!r}.")
    occupation = Occupation.from_spells(spells, weights, state_count)
    if basis.domain is None:
        basis = basis.but(domain=tuple(occupation.breaks[[0, -1]]))
    integrals = _integrate_indicators(spells, len(sequences), basis, occupation)
    whitening = _compute_whitening(basis, occupation)
    variances, axes = np.linalg.eigh(whitening.T @ ((integrals.T * weights) @ integrals) @ whitening)
    variances, coefficients = variances[::-1], whitening @ axes[:, ::-1]
    rank = int((variances > RANK_TOLERANCE * np.ptp(occupation.breaks)).sum())
    if rank == 0:
        raise DataError("All sequences are in the same state at each time, so they have no principal components.")
    kept_count = rank if n_components is None else validate_integer("n_components", n_components, 1)
    if kept_count > rank:
        raise MixzooError(
            t"{Argument('n_components')} is {kept_count}, but the sequences vary in only {rank} directions.",
            value=kept_count,
        )
    values = integrals @ coefficients[:, :kept_count]
    signs = np.where(weights @ values**3 < 0, -1, 1)
    scores, coefficients = _label_scores(values * signs, sequences), coefficients[:, :kept_count] * signs
    eigenvalues = xr.DataArray(variances[:kept_count], {"component": scores["component"]}, name="eigenvalue")
    encoder = SequenceEncoder(sequences.states, sequences.timing, sequences.step, sequences.dated)
    ratios = (eigenvalues / variances[:rank].sum()).rename("share")
    coefficients = coefficients.reshape(state_count, basis.n, kept_count)
    return SequenceFPCA(encoder, basis, occupation, coefficients, eigenvalues, ratios, scores)
