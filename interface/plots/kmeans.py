"""The centers and the partition of k-means."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mixzoo.datasets.tables.frames import as_frame
from mixzoo.datasets.tables.sparse import read_sparse_rows
from mixzoo.plots import layout, style
from mixzoo.plots.blocks.scatter import compute_discriminant_axes
from mixzoo.plots.data import MAX_POINTS, Plot, compute_proportions, select_largest, subsample_rows
from mixzoo.plots.labels import format_cluster_names, format_column_names, truncate_labels
from mixzoo.plots.uncertainty import draw_rescaled_intervals

MAX_PROJECTED_COLUMNS = 200
_SELECTED_COLUMNS = "variables whose centers differ most"


def list_plots(estimator: Any, data: Any) -> Iterator[Plot]:
    columns = format_column_names(getattr(estimator, "feature_names_in_", range(estimator.n_features_in_)))
    if data is not None and len(columns) > 1:
        caption = "Rows in the colour of their nearest center, which is the larger mark."
        yield Plot("scatter", caption, partial(_draw_partition, estimator, columns, data))
    caption = "Each cluster's center in the data's units, with its proportion of the rows in the legend."
    yield Plot("means", caption, partial(_draw_centers, estimator, columns))


def _draw_centers(estimator: Any, columns: list[Any]) -> Figure:
    centers = estimator.cluster_centers_
    indices, note = select_largest(centers.std(axis=0), 30 if len(centers) < 5 else 15, _SELECTED_COLUMNS)
    proportions = compute_proportions(np.bincount(estimator.labels_, minlength=len(centers)))
    cluster_names = [f"cluster {k} ({proportion:.0%})" for k, proportion in enumerate(proportions)]
    intervals = np.repeat(centers.T[indices, :, np.newaxis], 3, axis=2)  # of zero width
    names = [columns[j] for j in indices]
    return draw_rescaled_intervals("Centers of the clusters", names, intervals, cluster_names, note)


def _draw_partition(estimator: Any, columns: list[Any], data: Any) -> Figure:
    labels, centers = estimator.predict(data), estimator.cluster_centers_
    indices, note = subsample_rows(np.ones(len(labels)), MAX_POINTS)
    column_indices, column_note = select_largest(centers.std(axis=0), MAX_PROJECTED_COLUMNS, _SELECTED_COLUMNS)
    if (rows := read_sparse_rows(data)) is None:
        points = as_frame(data).to_numpy(float)[np.ix_(indices, column_indices)]
    else:
        points = rows.matrix[indices][:, column_indices].toarray()
    labels, centers, axis_names = labels[indices], centers[:, column_indices], truncate_labels(columns[:2], 3.4)
    if len(columns) > 2:
        weights = compute_proportions(np.bincount(labels, minlength=len(centers)))
        residuals = points - centers[labels]
        ridge = np.diag(1e-3 * np.vstack([points, centers]).var(axis=0) + 1e-100)
        pooled_covariance = residuals.T @ residuals / len(points) + ridge
        projection = compute_discriminant_axes(weights, centers, np.tile(pooled_covariance, (len(centers), 1, 1)))
        mean = weights @ centers
        points, centers = (points - mean) @ projection, (centers - mean) @ projection
        axis_names = ["axis 1", "axis 2"]
        note += f"{column_note}The axes are the combinations of columns that best separate the clusters."
    legend = style.create_marker_legend(format_cluster_names(range(len(centers))))
    figure, (axes,) = layout.create_figure("Clusters", panel_size=(4.8, 3.8), legend=legend, note=note)
    style.draw_points(axes, points, labels)
    for k, center in enumerate(centers):
        axes.plot(*center, marker=style.get_marker(k), color=style.get_color(k), mec=style.BLACK, markersize=9)
    axes.set(xlabel=axis_names[0], ylabel=axis_names[1])
    return figure
