"""Bases of functions of time, with exact integrals of their products."""

import datetime
import numbers
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy  # its submodules load on first use, which keeps the command line's startup short

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.messages import Advice, Argument
from mixzoo.core.serialization import Saveable
from mixzoo.core.validation import validate_integer
from mixzoo.datasets.curves.curves import as_times

MAX_FUNCTIONS = 2000
MAX_EXTRAPOLATION = 0.02  # the fraction of its domain by which a spline may be extrapolated


def _is_nonnegative_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and 0 <= float(value) < np.inf


def _to_float_times(times: Any) -> Array:
    if np.asarray(times).dtype.kind in "iuf":
        return np.asarray(times, float)
    return as_times(times)[0] if np.ndim(times) else as_times([times])[0].reshape(())


class Basis(Saveable, ABC):
    """`n` functions on a domain, and the roughness penalty with which curves are fitted to them."""

    n: int
    domain: tuple[float, float] | None
    penalty: float | str

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", validate_integer("The number of basis functions", self.n, 1, MAX_FUNCTIONS))
        if _is_nonnegative_number(self.penalty):
            object.__setattr__(self, "penalty", float(self.penalty))
        elif not (isinstance(self.penalty, str) and self.penalty == "gcv"):
            raise MixzooError(
                t"{Argument('penalty')} must be a number of at least 0, or 'gcv', not {self.penalty!r}.",
                value=self.penalty,
            )
        if self.domain is not None:
            bounds = _to_float_times(list(self.domain)) if np.shape(self.domain) == (2,) else np.zeros(2)
            if not (np.isfinite(bounds).all() and bounds[0] < bounds[1]):
                raise MixzooError(
                    t"{Argument('domain')} must be (start, end), with start before end, not {self.domain!r}.",
                    value=self.domain,
                )
            object.__setattr__(self, "domain", tuple(bounds.tolist()))

    def but(self, **changes: Any) -> Self:
        """A copy with the fields in `changes` replaced."""
        return replace(self, **changes)  # type: ignore[type-var]

    def on(self, times: Any) -> Self:
        """This basis with its domain fixed: the one that it was given, or else that of the times."""
        if self.domain is not None:
            return self
        times = _to_float_times(times)
        times = times[~np.isnan(times)]
        if not times.size or times.min() == times.max():
            advice = Advice(", or a domain=(start, end)", "")
            raise DataError(t"A basis needs at least two different times{advice}.", parameter="domain")
        return self.but(domain=self._infer_domain(times))

    def _infer_domain(self, times: Array) -> tuple[float, float]:
        return times.min(), times.max()

    @property
    def extent(self) -> tuple[float, float]:
        """The start and the length of the domain."""
        if self.domain is None:
            advice = Advice(" Give domain=(start, end), or call .on(times).", "")
            raise MixzooError(t"{self!r} has no domain yet.{advice}", parameter="domain")
        return self.domain[0], self.domain[1] - self.domain[0]

    def evaluate(self, times: Any, derivative: int = 0) -> Array:
        """The functions, or a derivative, shaped ``(*times.shape, n)``. NaN times give NaN."""
        return self._evaluate(_to_float_times(times), validate_integer("derivative", derivative, 0))

    def gram(self) -> Array:
        """The integrals over the domain of the products of two functions, (n, n)."""
        return self._integrate_products(0)

    def roughness(self, derivative: int = 2) -> Array:
        """The integrals over the domain of the products of two derivatives, (n, n)."""
        return self._integrate_products(validate_integer("derivative", derivative, 0))

    @abstractmethod
    def _evaluate(self, times: Array, derivative: int) -> Array: ...

    @abstractmethod
    def _integrate_products(self, derivative: int) -> Array: ...


@lru_cache(maxsize=64)
def _create_unit_splines(n: int, degree: int) -> scipy.interpolate.BSpline:
    knots = np.pad(np.linspace(0, 1, n - degree + 1), degree, "edge")
    return scipy.interpolate.BSpline(knots, np.eye(n), degree)


@lru_cache(maxsize=192)
def _integrate_unit_products(n: int, degree: int, derivative: int) -> Array:
    # Between two knots a product is a polynomial, which degree + 1 Gauss-Legendre nodes integrate exactly.
    nodes, weights = np.polynomial.legendre.leggauss(degree + 1)
    n_intervals = n - degree
    unit_times = (np.arange(n_intervals)[:, None] + (nodes + 1) / 2).ravel() / n_intervals
    values = _create_unit_splines(n, degree)(unit_times, derivative)
    return (values.T * np.tile(weights / (2 * n_intervals), n_intervals)) @ values


@dataclass(frozen=True)
class BSplineBasis(Basis, tag="basis.b-spline"):
    """B-splines with evenly spaced knots.

    Parameters
    ----------
    n
        The number of functions, at least ``degree + 1``.
    degree
        The degree of the polynomial pieces.
    domain
        (start, end). By default, the range of the times.
    penalty
        The weight of the integrated squared second derivative in the fit of a curve, or "gcv".
    """

    n: int
    degree: int = 3
    domain: tuple[float, float] | None = None
    penalty: float | str = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "degree", validate_integer("degree", self.degree, 1))
        if self.n <= self.degree:
            raise MixzooError(
                t"B-splines of degree {self.degree} need at least {self.degree + 1} functions, not {self.n}."
                t" {Advice('Raise n or lower the degree', 'Give --basis a larger size')}.",
                parameter="n",
                value=self.n,
            )
        if self.degree == 1 and self.penalty:
            raise MixzooError(
                "B-splines of degree 1 have no second derivative to penalise. Raise the degree.",
                parameter="degree",
                value=self.degree,
            )

    def _evaluate(self, times: Array, derivative: int) -> Array:
        start, length = self.extent
        unit_times = (times - start) / length
        if (is_outside := abs(unit_times - 0.5) > 0.5 + MAX_EXTRAPOLATION).any():
            time = times[is_outside][0]
            advice = Advice(", or fit with BSplineBasis(n, domain=(start, end))", "")
            raise DataError(
                t"Time {time:.12g} is outside the basis, which covers {start:.12g} to"
                t" {start + length:.12g}. Leave that time out{advice}.",
                value=time,
            )
        values = _create_unit_splines(self.n, self.degree)(unit_times, derivative)
        return values / length**derivative if derivative else values

    def _integrate_products(self, derivative: int) -> Array:
        return _integrate_unit_products(self.n, self.degree, derivative) * self.extent[1] ** (1 - 2 * derivative)


@dataclass(frozen=True)
class FourierBasis(Basis, tag="basis.fourier"):
    """A constant, then the sine and the cosine of each frequency; orthonormal over one period.

    Parameters
    ----------
    n
        The number of functions. An even number ends on a sine.
    period
        A number, or a duration for dated curves. By default, the length of the domain.
    domain
        (start, end). By default, the range of the times, and half a step more each side of an even grid.
    penalty
        The weight of the integrated squared second derivative in the fit of a curve, or "gcv".
    """

    n: int
    period: Any = None
    domain: tuple[float, float] | None = None
    penalty: float | str = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        period = self.period
        if isinstance(period, datetime.timedelta | np.timedelta64):
            period = np.diff(_to_float_times([pd.Timestamp(0), pd.Timestamp(0) + period]))[0]
        if period is not None:
            if not (_is_nonnegative_number(period) and period > 0):
                raise MixzooError(
                    t"{Argument('period')} must be a positive number or duration, not {self.period!r}.",
                    value=self.period,
                )
            object.__setattr__(self, "period", float(period))

    def _infer_domain(self, times: Array) -> tuple[float, float]:
        times = np.unique(times)
        steps = np.diff(times)
        # Otherwise the first and last times would be one point of the cycle. Calendar months count as even.
        padding = steps.mean() / 2 if np.ptp(steps) < 0.125 * steps.mean() else 0.0
        if self.period is not None and np.isclose(np.ptp(times), self.period, rtol=1e-9, atol=0):
            padding = 0.0
        return times[0] - padding, times[-1] + padding

    def _compute_sinusoids(self, derivative: int) -> tuple[Array, Array, Array]:
        """Each function as amplitude * cos(frequency * (t - start) + phase)."""
        period, j = self.period or self.extent[1], np.arange(self.n)
        frequency = 2 * np.pi / period * ((j + 1) // 2)
        amplitude = np.sqrt(np.where(j, 2, 1) / period) * frequency**derivative
        return amplitude, frequency, np.pi / 2 * (derivative - j % 2)

    def _evaluate(self, times: Array, derivative: int) -> Array:
        amplitude, frequency, phase = self._compute_sinusoids(derivative)
        return amplitude * np.cos((times - self.extent[0])[..., None] * frequency + phase)

    def _integrate_products(self, derivative: int) -> Array:
        (amplitude, frequency, phase), half_length = self._compute_sinusoids(derivative), self.extent[1] / 2
        total = np.zeros((self.n, self.n))
        for combine in (np.add.outer, np.subtract.outer):
            angle = combine(frequency, frequency) * half_length
            total += np.cos(angle + combine(phase, phase)) * np.sinc(angle / np.pi)
        return half_length * np.outer(amplitude, amplitude) * total
