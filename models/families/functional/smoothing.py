"""The conversion between observed curves and coordinates in which their L2 distance is Euclidean."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Advice, Argument
from mixzoo.core.serialization import Saveable
from mixzoo.datasets.curves.curves import Curves
from mixzoo.models.families.functional.basis import MAX_EXTRAPOLATION, Basis, BSplineBasis
from mixzoo.models.families.functional.basis_selection import select_basis
from mixzoo.models.families.functional.imputation import CurveImputer, impute_from_mixture
from mixzoo.models.families.functional.projection import evaluate_orthonormal_basis, project_values


def require_curves(data: Any) -> Curves:
    if not isinstance(data, Curves):
        advice = Advice(" Use Curves(values, grid) or Curves.from_long.", "")
        raise DataError(t"Curves are needed, not {type(data).__name__}.{advice}")
    return data


def resolve_channel_bases(channels: tuple[Any, ...], basis: Any) -> list[Basis | None]:
    """One entry for each channel, from a `basis` that is one for all, a sequence or a mapping."""
    if isinstance(basis, Mapping):
        if set(basis) != set(channels):
            raise MixzooError(
                t"{Argument('basis')} names {format_values(basis)}, but the channels are {format_values(channels)}."
                t" Name each one.",
                value=basis,
            )
        basis = [basis[name] for name in channels]
    bases = list(basis) if isinstance(basis, list | tuple) else [basis] * len(channels)
    if len(bases) != len(channels):
        raise MixzooError(
            t"{Argument('basis')} has {len(bases)} entries; give one for each of the channels"
            t" {format_values(channels)}.",
            value=basis,
        )
    for entry in bases:
        if entry is not None and not isinstance(entry, Basis):
            choices = Advice("BSplineBasis(n), FourierBasis(n) or None", "a B-spline or Fourier basis")
            raise MixzooError(t"A basis must be {choices}, not {entry!r}.", parameter="basis", value=entry)
    return bases


def _select_domain_times(times: Array, weights: Array) -> Array:
    """The times that set the domain. Those of curves of weight 0 count only if they would fall outside it."""
    if times.ndim == 1 or weights.all():
        return times
    weighted_times = times[weights > 0]
    low, high = np.nanmin(weighted_times), np.nanmax(weighted_times)
    extrapolation = max(low - np.nanmin(times), np.nanmax(times) - high)
    return weighted_times if extrapolation < MAX_EXTRAPOLATION * (high - low) else times


def _has_default_names(channels: tuple[Any, ...]) -> bool:
    return channels in (("value",), tuple(range(len(channels))))


@dataclass(frozen=True, eq=False)
class Smoother(Saveable, tag="curves.smoother"):
    """The bases and scales, fixed at fit time, that convert a curve to coordinates y = R c / scale.

    Here c is the curve's least-squares coefficients and R'R is the Gram matrix of the basis.
    """

    channels: tuple[Any, ...]
    bases: tuple[Basis, ...]
    scales: Array  # (channel,)
    noise_variances: Array  # (channel,) of the residuals, in the user's units
    grid: Array  # the default times for output
    has_dates: bool
    imputers: tuple[CurveImputer, ...] = ()  # by channel, if the curves have a common grid or the default basis

    @classmethod
    def fit_bases(cls, curves: Curves, weights: Array, basis: Any = None) -> Smoother:
        """Fix the bases, by GCV where none is given. All `scales` are 1, and there are no `imputers`."""
        channels = tuple(require_curves(curves).channels)
        given_bases, weights = resolve_channel_bases(channels, basis), np.asarray(weights, float)
        for c, name in enumerate(channels):
            if not (weights * ~np.isnan(curves.values[..., c]).all(axis=1)).any():
                raise DataError(f"Channel {format_values([name])} has no observed value; leave it out.", column=name)
        times = _select_domain_times(curves.times, weights)
        domain = np.array(BSplineBasis(4).on(times).domain)
        selections = [
            select_basis(given and given.on(times), domain, curves.times, curves.values[..., c], weights)
            for c, given in enumerate(given_bases)
        ]
        bases, noise_variances = zip(*selections, strict=True)
        grid = np.array(times) if times.ndim == 1 else np.linspace(domain[0], domain[1], 101)
        return cls(channels, bases, np.ones(len(channels)), np.array(noise_variances), grid, bool(curves.dated))

    @classmethod
    def fit(cls, curves: Curves, weights: Array, basis: Any = None) -> Smoother:
        """Fix the bases and the imputers, and scale each of several channels to total variance 1."""
        smoother = cls.fit_bases(curves, weights, basis)
        if curves.times.ndim == 1 or basis is None:
            imputers = tuple(
                CurveImputer.fit(smoother.bases[c], curves.times, curves.values[..., c], weights, noise_variance)
                for c, noise_variance in enumerate(smoother.noise_variances)
            )
            smoother = replace(smoother, imputers=imputers)
        if len(smoother.channels) == 1:
            return smoother
        coordinates, scales = smoother.compute_coordinates(curves), []
        for name, span in zip(smoother.channels, smoother.spans, strict=True):
            is_observed = ~np.isnan(coordinates[:, span.start])
            deviations, curve_weights = coordinates[is_observed, span], np.asarray(weights, float)[is_observed]
            mean = np.average(deviations, axis=0, weights=curve_weights)
            deviations -= mean
            scales.append(np.sqrt(np.average(np.einsum("ij,ij->i", deviations, deviations), weights=curve_weights)))
            if scales[-1] <= 1e-12 * np.linalg.norm(mean):
                raise DataError(
                    f"Channel {format_values([name])} is the same in every curve; leave it out.", column=name
                )
        return replace(smoother, scales=np.array(scales))

    @property
    def spans(self) -> tuple[slice, ...]:
        """The slice of the coordinates that belongs to each channel."""
        stops = accumulate(basis.n for basis in self.bases)
        return tuple(slice(stop - basis.n, stop) for basis, stop in zip(self.bases, stops, strict=True))

    @property
    def n_coordinates(self) -> int:
        return sum(basis.n for basis in self.bases)

    def align_curves(self, curves: Any) -> Curves:
        """Validate `curves`, and return them with their channels in the order of the fit."""
        channels = tuple(require_curves(curves).channels)
        if curves.dated != self.has_dates:
            expected, actual = ("dates", "numbers") if self.has_dates else ("numbers", "dates")
            raise DataError(
                f"The times of these curves are {actual}, but those of the fit were {expected}. Convert them."
            )
        if channels == self.channels:
            return curves
        is_positional = _has_default_names(channels) or _has_default_names(self.channels)
        if set(channels) == set(self.channels):
            values = curves.values[..., [channels.index(name) for name in self.channels]]
        elif len(channels) == len(self.channels) and is_positional:
            values = curves.values
        else:
            raise DataError(
                f"These curves have the channels {format_values(channels)}; give {format_values(self.channels)}.",
                value=channels,
            )
        return Curves(values, curves.times, channels=self.channels, index=curves.index, dated=self.has_dates)

    def restore_channel_order(self, curves: Curves, values: Array) -> Curves:
        """A copy of `curves` with `values`, whose channels are in the order of `align_curves`."""
        if set(curves.channels) == set(self.channels):
            values = values[..., [self.channels.index(name) for name in curves.channels]]
        return curves.with_values(values)

    def compute_coordinates(self, curves: Curves) -> Array:
        """(curve, coordinate), with NaN for a channel in which a curve has no observation."""
        curves = self.align_curves(curves)
        times, coordinates = curves.times, np.empty((len(curves.values), self.n_coordinates))
        for c, span in enumerate(self.spans):
            values, out = curves.values[..., c], coordinates[:, span]
            if self.imputers and (is_imputed := self.imputers[c].project_incomplete(times, values, out)).any():
                remaining, remaining_times = out[~is_imputed], times if times.ndim == 1 else times[~is_imputed]
                project_values(self.bases[c], remaining_times, values[~is_imputed], remaining)
                out[~is_imputed] = remaining
            else:
                project_values(self.bases[c], times, values, out)
            out /= self.scales[c]
        return coordinates

    def evaluate_design(self, channel: int, times: Array, derivative: int = 0) -> Array:
        """(*times.shape, function): the channel's values, in the user's units, are ``design @ y[spans[channel]]``."""
        return evaluate_orthonormal_basis(self.bases[channel], times, derivative) * self.scales[channel]

    def evaluate(self, coordinates: Array, times: Array | None = None, derivative: int = 0) -> Array:
        """The curves (..., time, channel) with `coordinates` (..., coordinate). `times` may be (curve, time)."""
        times = self.grid if times is None else np.atleast_1d(times)
        channels = []
        for c, span in enumerate(self.spans):
            design, y = self.evaluate_design(c, times, derivative), coordinates[..., span]
            channels.append(y @ design.T if times.ndim == 1 else (design @ y[..., None])[..., 0])
        return np.stack(channels, axis=-1)

    def impute(self, curves: Curves, means: Array, covariances: Array, memberships: Array) -> Curves:
        """`curves` with posterior means for their missing values, if each cluster's coordinates are normal."""
        aligned = self.align_curves(curves)
        values = impute_from_mixture(
            aligned, self.evaluate_design, self.spans, self.noise_variances, means, covariances, memberships
        )
        return self.restore_channel_order(curves, values)

    def get_coordinate_key(self) -> Hashable:
        """A key that is equal for smoothers that give the same coordinates, whose densities are then comparable."""
        return "curves", self.channels, self.bases, tuple(self.scales.tolist())
