"""The ISR likelihood of rankings that are not tabulated: exact where that is tractable, else estimated."""

import math
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.messages import Advice
from mixzoo.core.simd import SIMD_WIDTH
from mixzoo.models.e_steps.lookup import compute_safe_log
from mixzoo.models.families.ranking.completions import Shape, count_weak_orders, enumerate_weak_orders, group_by_shape
from mixzoo.models.families.ranking.isr.smc import estimate_logp
from mixzoo.models.families.ranking.isr.sort import compute_conditional_logp
from mixzoo.models.families.ranking.isr.subset_kernels import compute_exact_probabilities

# Steps of the recursion for one row, each about a nanosecond.
MAX_DEFAULT_COST = 4e6
MAX_EXACT_COST = 1e9
MAX_EXACT_ITEMS = 22


def estimate_recursion_cost(shape: Shape, has_presentation: bool) -> float:
    """The number of steps in the exact likelihood of one row of `shape`."""
    n_items = len(shape)
    if shape[-1] < 0 or (has_presentation and shape == tuple(range(1, n_items + 1))):
        return n_items**2 * (shape[-1] > 0)
    if n_items > MAX_EXACT_ITEMS:
        return np.inf
    count, sizes = count_weak_orders(shape)
    if has_presentation:
        return count * n_items * (8 * math.prod(sizes[1:]) + 2 ** (n_items / 2 + 2))
    states = 2 ** sizes[0] * math.prod(1 + size * 2 ** (size - 1) for size in sizes[1:])
    return count * states * n_items * (0.5 if len(sizes) == n_items else 2)


@lru_cache(maxsize=512)
def get_weak_orders(shape: Shape) -> tuple[Array, Array]:
    """For each weak order of `shape`: its entries by position, and their sorted codes."""
    codes = enumerate_weak_orders(shape).astype(np.int64)
    return np.argsort(codes, kind="stable"), np.sort(codes)


class RowGroup(NamedTuple):
    """Rows of one shape that are evaluated by the same method."""

    shape: Shape
    rows: Array
    has_presentation: bool
    cost: float
    is_exact: bool


class DirectLikelihood:
    """The likelihood of the unique rankings `codes`, given any `presentation` steps. The options are those of `ISR`."""

    def __init__(self, codes: Array, presentation: Array, exact: bool | None, n_particles: int, seed: int) -> None:
        self.codes, self.presentation, self.n_particles, self.seed = codes, presentation, n_particles, seed
        self.groups = []
        for shape, shape_rows in group_by_shape(codes):
            for has_presentation in (False, True):
                if len(rows := shape_rows[(presentation[shape_rows, 0] >= 0) == has_presentation]):
                    cost = estimate_recursion_cost(shape, has_presentation)
                    if exact and cost > MAX_EXACT_COST:
                        advice = Advice("; use ISR()", "")
                        message = t"The exact likelihood of these rankings would take too long{advice}."
                        raise DataError(message, parameter="exact", value=exact)
                    limit = {True: MAX_EXACT_COST, None: MAX_DEFAULT_COST, False: 0}[exact]
                    self.groups.append(RowGroup(shape, rows, has_presentation, cost, cost <= limit))

    @property
    def is_exact(self) -> bool:
        return all(group.is_exact for group in self.groups)

    @property
    def cost(self) -> float:
        return sum(len(group.rows) * group.cost for group in self.groups)

    @cached_property
    def entries(self) -> Array:
        return np.argsort(self.codes, kind="stable").astype(np.int16)

    def compute_logp(
        self, centers: Array, precisions: Array, row_mask: Array | None = None
    ) -> tuple[Array, Array | None]:
        """Log-probabilities (case, row) and, unless all are exact, their variances; 0 outside `row_mask`."""
        logp = np.zeros((len(centers), len(self.codes)))
        variances = None if self.is_exact else np.zeros(logp.shape)
        for group in self.groups:
            rows = group.rows if row_mask is None else group.rows[row_mask[group.rows]]
            if group.cost == 0 or len(rows) == 0:
                continue
            presentation = self.presentation[rows]
            if variances is not None and not group.is_exact:
                for c, parameters in enumerate(zip(centers, precisions, strict=True)):
                    logp[c, rows], variances[c, rows] = estimate_logp(
                        self.codes[rows], presentation, *parameters, self.n_particles, self.seed
                    )
            elif group.has_presentation and group.shape == tuple(range(1, len(group.shape) + 1)):
                logp[:, rows] = compute_conditional_logp(self.entries[rows], presentation, centers, precisions)
            else:
                for first in range(0, len(centers), SIMD_WIDTH):
                    cases = np.minimum(np.arange(first, first + SIMD_WIDTH), len(centers) - 1)
                    parameters = centers[cases].T.astype(float, order="C"), precisions[cases]
                    values = compute_exact_probabilities(
                        self.entries[rows], presentation, *get_weak_orders(group.shape), *parameters
                    )
                    logp[first : first + SIMD_WIDTH, rows] = compute_safe_log(values.T[: len(centers) - first])
        return logp, variances
