"""The Wald test that a vector of estimates is 0."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, fdtrc

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError

RANK_TOLERANCE = 1e-9  # of the eigenvalues of a correlation matrix


@dataclass(frozen=True)
class WaldTest:
    """A Wald test with `df` independent restrictions.

    Attributes
    ----------
    statistic
        The chi-square statistic.
    denominator_df
        The degrees of freedom of a survey design, or infinity. If finite, `p_value` is from the adjusted F test of
        Korn and Graubard (1990).
    """

    statistic: float
    df: int
    denominator_df: float
    p_value: float


def compute_wald_test(values: Array, covariance: Array, denominator_df: float = np.inf) -> WaldTest:
    """Test that `values` are 0. Restrictions that follow from others, such as a last probability, do not count."""
    errors = np.sqrt(np.maximum(covariance.diagonal(), 0))
    if not (is_random := errors > 0).any():
        raise MixzooError("The model fixes these values, so there is nothing to test.")
    correlations = covariance[np.ix_(is_random, is_random)] / np.outer(errors[is_random], errors[is_random])
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    is_positive = eigenvalues > RANK_TOLERANCE
    components = (values[is_random] / errors[is_random]) @ eigenvectors[:, is_positive]
    statistic, df = float(components**2 @ (1 / eigenvalues[is_positive])), int(is_positive.sum())
    if np.isinf(denominator_df):
        return WaldTest(statistic, df, np.inf, float(chdtrc(df, statistic)))
    residual_df = denominator_df - df + 1
    p_value = fdtrc(df, residual_df, statistic * residual_df / (denominator_df * df))
    return WaldTest(statistic, df, float(denominator_df), float(p_value))
