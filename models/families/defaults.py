"""The family for data that are not a dense table."""

from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.sparse import SparseRows, is_high_dimensional
from mixzoo.datasets import Curves, Rankings, StateSequences
from mixzoo.datasets.tables.sparse import read_sparse_rows
from mixzoo.models.families.exponential.counts import COUNT_SUPPORT, Bernoulli
from mixzoo.models.families.exponential.multinomial import Multinomial
from mixzoo.models.families.functional.funhddc import FunHDDC
from mixzoo.models.families.functional.funpca.family import FunPCA
from mixzoo.models.families.functional.imputation import broadcast_times
from mixzoo.models.families.functional.sparse_curves.family import MAX_TOTAL_FUNCTIONS, SparseCurves
from mixzoo.models.families.ranking.isr import ISR
from mixzoo.models.families.sequences.family import MarkovChain
from mixzoo.models.family import Family

# A curve with fewer points, or that spans less of the domain, is too short to be smoothed on its own.
MIN_DENSE_POINTS, MIN_DENSE_COVERAGE = 10, 0.5
MAX_SHORT_FRACTION = 0.25  # of the curves, for `FunPCA`
MAX_BERNOULLI_DISPERSION = 2  # the variance of the rows' totals over their mean


def get_default_family(data: Any, weights: Array | None = None, is_bayesian: bool = False) -> Family | None:
    """None for a dense table or a mapping of blocks, whose families are inferred from the values.

    If `is_bayesian`, the family has a prior.
    """
    if (rows := read_sparse_rows(data)) is not None:
        # A narrow frame can be a table of variables of any type, some of which are stored as sparse.
        return _select_count_family(rows) if rows is data or is_high_dimensional(rows) else None
    if isinstance(data, Curves):
        return FunHDDC() if is_bayesian else select_curve_family(data, weights)
    if isinstance(data, StateSequences):
        return MarkovChain()
    return ISR() if isinstance(data, Rankings) else None


def _select_count_family(rows: SparseRows) -> Family | None:
    """None unless every value is a count. A row's total, such as a document's length, should not decide its cluster."""
    values = rows.matrix.data
    if rows.shape[1] < 2 or not np.isfinite(values).all() or COUNT_SUPPORT.excludes(values).any():
        return None
    totals = rows.matrix.sum(axis=1)
    # Within a Bernoulli cluster, the variance of the totals is below their mean.
    has_varying_lengths = is_high_dimensional(rows) and totals.var() > MAX_BERNOULLI_DISPERSION * totals.mean()
    return Multinomial() if (values > 1).any() or has_varying_lengths else Bernoulli()


def select_curve_family(curves: Curves, weights: Array | None = None) -> FunPCA | SparseCurves:
    """`SparseCurves` if many `curves` are short, unless they have too many channels for it; otherwise `FunPCA`."""
    is_observed = ~np.isnan(curves.values).all(axis=2)
    weights = is_observed.any(axis=1) * (1.0 if weights is None else weights)
    times = broadcast_times(curves)
    starts = times.min(axis=1, where=is_observed, initial=np.inf)
    ends = times.max(axis=1, where=is_observed, initial=-np.inf)
    duration = ends.max(where=weights > 0, initial=-np.inf) - starts.min(where=weights > 0, initial=np.inf)
    # The tolerance makes a coverage of exactly one half dense in any unit of time.
    is_short = (is_observed.sum(axis=1) < MIN_DENSE_POINTS) | (ends - starts < (MIN_DENSE_COVERAGE - 1e-9) * duration)
    is_sparse = weights @ is_short > MAX_SHORT_FRACTION * weights.sum()
    return SparseCurves() if is_sparse and 2 * len(curves.channels) <= MAX_TOTAL_FUNCTIONS else FunPCA()
