"""Functional principal components of curves with one or several channels."""

from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import pandas as pd
import xarray as xr

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.core.validation import validate_integer
from mixzoo.datasets.curves.curves import Curves, as_times, from_times
from mixzoo.datasets.sequences.sequences import StateSequences
from mixzoo.datasets.tables.blocks import validate_weights
from mixzoo.models.families.functional.principal_axes import PrincipalAxes
from mixzoo.models.families.functional.smoothing import Smoother, require_curves
from mixzoo.models.families.sequences.fpca import SequenceFPCA, compute_encodings
from mixzoo.models.parameters.labels import create_index

MAX_PRINTED_COMPONENTS = 8


@dataclass(frozen=True, eq=False, repr=False)
class FunctionalPCA:
    """The result of `fpca`. A smoothed curve is ``mean + scores @ eigenfunctions``, in the data's units.

    Attributes
    ----------
    scores : (curve, component)
    eigenvalues, explained_variance_ratio : (component,)
        The variances of the scores, with divisor n, and their proportions of the variance of the smoothed curves.
    """

    smoother: Smoother
    center: Array  # (coordinate,)
    axes: Array  # (component, coordinate)
    eigenvalues: xr.DataArray
    explained_variance_ratio: xr.DataArray
    scores: xr.DataArray

    @property
    def mean(self) -> xr.DataArray:
        """The mean curve, (time, channel)."""
        return self.functions()["mean"]

    @property
    def eigenfunctions(self) -> xr.DataArray:
        """(component, time, channel); orthonormal once each channel is divided by its `smoother.scales`."""
        return self.functions()["eigenfunction"]

    def functions(self, times: Any = None, derivative: int = 0) -> xr.Dataset:
        """The `mean` and each `eigenfunction`, or a derivative of them, at any times."""
        smoother = self.smoother
        grid, has_dates = (smoother.grid, False) if times is None else as_times(times if np.ndim(times) else [times])
        if grid.ndim != 1 or (has_dates and not smoother.has_dates):
            raise DataError(
                t"{Argument('times')} must be a flat list of {'dates' if smoother.has_dates else 'numbers'}."
            )
        values = smoother.evaluate(np.vstack([self.center, self.axes]), grid, derivative)
        return xr.Dataset(
            {"mean": (("time", "channel"), values[0]), "eigenfunction": (("component", "time", "channel"), values[1:])},
            {
                "time": from_times(grid, smoother.has_dates),
                "channel": create_index(smoother.channels),
                **self.eigenvalues.coords,
            },
        )

    def transform(self, curves: Curves) -> xr.DataArray:
        """The scores (curve, component) of new curves, on any grid."""
        return _label_scores((_compute_complete_coordinates(self.smoother, curves) - self.center) @ self.axes.T, curves)

    def __repr__(self) -> str:
        ratios = self.explained_variance_ratio.to_series()
        table = pd.DataFrame({"eigenvalue": self.eigenvalues.to_series(), "share": ratios, "total": ratios.cumsum()})
        formatters = {"eigenvalue": "{:.5g}".format, "share": "{:.1%}".format, "total": "{:.1%}".format}
        title = f"Functional PCA of {len(self.scores):,} curves of {format_values(self.smoother.channels)}"
        body = table.head(MAX_PRINTED_COMPONENTS).to_string(formatters=formatters)
        n_omitted = len(table) - MAX_PRINTED_COMPONENTS
        footer = f"\n... and {n_omitted} more" if n_omitted > 0 else ""
        return f"{title}, on {self.smoother.n_coordinates} basis functions\n{body}{footer}"


def _compute_complete_coordinates(smoother: Smoother, curves: Curves) -> Array:
    coordinates = smoother.compute_coordinates(curves)
    for name, span in zip(smoother.channels, smoother.spans, strict=True):
        if (is_empty := np.isnan(coordinates[:, span.start])).any():
            labels = curves.index[is_empty]
            raise DataError(
                f"Curve {format_values(labels)} has no value of {format_values([name])}; leave it out.",
                column=name,
                row=labels[0],
            )
    return coordinates


def _label_scores(scores: Array, curves: Curves) -> xr.DataArray:
    coords = {"curve": curves.index.to_flat_index().rename("curve"), "component": np.arange(1, scores.shape[1] + 1)}
    return xr.DataArray(scores, coords, ("curve", "component"), name="score")


@overload
def fpca(
    curves: Curves, n_components: int | None = None, basis: Any = None, sample_weight: Any = None
) -> FunctionalPCA: ...
@overload
def fpca(
    curves: StateSequences, n_components: int | None = None, basis: Any = None, sample_weight: Any = None
) -> SequenceFPCA: ...
def fpca(
    curves: Curves | StateSequences, n_components: int | None = None, basis: Any = None, sample_weight: Any = None
) -> FunctionalPCA | SequenceFPCA:
    """The main modes of variation of curves: PCA of their coordinates in an orthonormal basis.

    Several channels are analysed together, each scaled to total variance 1. The sign of an
    eigenfunction makes its largest coordinate positive.

    `StateSequences` give their optimal encodings, by default on 10 cubic B-splines.

    Parameters
    ----------
    n_components
        By default, all that have any variance.
    basis
        A basis, or a list or mapping with one for each channel. By default, cubic B-splines chosen by GCV.
    sample_weight
        A frequency for each curve.

    Examples
    --------
    ``mz.fpca(mz.datasets.load_growth(), 3).explained_variance_ratio``
    """
    if isinstance(curves, StateSequences):
        return compute_encodings(curves, n_components, basis, sample_weight)
    weights = validate_weights(sample_weight, require_curves(curves).index)
    if np.count_nonzero(weights) < 2:
        raise DataError("fpca needs at least two curves of positive weight.")
    smoother = Smoother.fit(curves, weights, basis)
    coordinates = _compute_complete_coordinates(smoother, curves)
    pooled = PrincipalAxes.fit(coordinates, weights)
    rank = pooled.rank
    n_kept = rank if n_components is None else validate_integer("n_components", n_components, 1)
    if n_kept > rank:
        raise MixzooError(
            t"{Argument('n_components')} is {n_kept}, but the smoothed curves vary in only {rank} directions.",
            value=n_kept,
        )
    axes = pooled.axes[:n_kept]
    coordinates -= pooled.center
    scores = _label_scores(coordinates @ axes.T, curves)
    coords = {"component": scores["component"]}
    eigenvalues = xr.DataArray(pooled.variances[:n_kept], coords, name="eigenvalue")
    ratios = xr.DataArray(pooled.explained_variance_ratio[:n_kept], coords, name="share")
    return FunctionalPCA(smoother, pooled.center, axes, eigenvalues, ratios, scores)
