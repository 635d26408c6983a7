"""Predictions, and the candidates that an aggregate combines."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mixzoo.aggregation.averaging import Average
from mixzoo.aggregation.predictive import Predictive
from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.messages import Argument
from mixzoo.datasets.tables.blocks import align_blocks, align_to_rows
from mixzoo.datasets.tables.interchange import to_pandas
from mixzoo.datasets.tables.numbers import Support, as_numbers
from mixzoo.plots import layout, style
from mixzoo.plots.data import MAX_LABELS, Plot, compute_proportions, select_largest, subsample_rows
from mixzoo.plots.fitting import draw_stacked_probabilities
from mixzoo.plots.labels import truncate_label

MAX_ROWS, MAX_CLASSES = 120, 20
INTERVAL_COLOR = "#CCDDEE"


def _align_response(y: Any, index: pd.Index, by_label: bool) -> pd.Series:
    values = y.to_numpy() if isinstance(y, pd.Series) and not by_label else y
    return align_to_rows("y", values, index).rename(getattr(y, "name", None))


def pair_response_with_rows(y: Any, data: Any) -> pd.Series:
    """`y` with the index of `data`. As in the estimators, they pair by position, whatever the index of `y`."""
    return _align_response(y, align_blocks(data)[1], by_label=False)


def list_predictive_plots(result: Predictive, y: Any) -> Iterator[Plot]:
    """A Series `y` is aligned by label if `result` has row labels."""
    has_labels = not result.index.equals(pd.RangeIndex(len(result)))
    response = None if y is None else _align_response(y, result.index, has_labels)
    if result.classes is None:
        caption = "Each row's prediction and 90% interval, in order of the prediction."
        if y is not None:
            caption += " About nine observed values in ten should fall inside."
        yield Plot("predictions", caption, partial(_draw_predictive, result, response))
        return
    caption = "Each row is a thin bar, split by its class probabilities. Bars of one colour are confident predictions."
    arguments = "Class probabilities", result.expected, list(map(str, result.classes)), "class"
    yield Plot("probabilities", caption, partial(draw_stacked_probabilities, *arguments))
    if response is not None:
        yield create_confusion_plot(result.classes, lambda: (result.labels, response))


def _compute_intervals(result: Predictive, indices: Array) -> Array:
    """The prediction and interval (row, 3) at `indices`. A large `result` skips the quantiles of its other rows."""
    if len(result) <= 20 * MAX_ROWS:
        return result.to_frame().to_numpy()[indices]
    get_mixture = result.atoms
    assert get_mixture is not None

    def compute_interval(i: int) -> Any:
        return Predictive(result.expected[[i]], result.index[[i]], lambda _: get_mixture(slice(i, i + 1))).interval()

    return np.c_[result.expected[indices], np.vstack([compute_interval(i) for i in indices])]


def _draw_predictive(result: Predictive, response: pd.Series | None) -> Figure:
    indices, note = subsample_rows(np.ones(len(result)), MAX_ROWS)
    return _draw_predictions(_compute_intervals(result, indices), response, indices, None, note)


def _draw_predictions(
    intervals: Array, response: pd.Series | None, indices: Array, candidates: Array | None, note: str
) -> Figure:
    """`intervals` (row, 3) and `candidates` (row, candidate) are those of the rows of `response` at `indices`."""
    order, x = np.argsort(intervals[:, 0], kind="stable"), np.arange(1, len(intervals) + 1)
    predictions, low, high = intervals[order].T
    legend: style.Legend = [
        (style.create_line_handle(color=style.BLUE, linewidth=2), "prediction" if candidates is None else "aggregate"),
        (style.create_patch_handle(INTERVAL_COLOR), "90% interval"),
    ]
    if candidates is not None:
        legend.append((style.create_marker_handle("_", color=style.GREY), "candidates"))
    if response is not None:
        observed = as_numbers(response.to_frame("y"), Support(), "the response")[indices[order], 0]
        is_outside, observed_count = (observed < low) | (observed > high), max(np.isfinite(observed).sum(), 1)
        legend.append((style.create_marker_handle(markersize=3), "observed, inside"))
        legend.append((style.create_marker_handle("x", color=style.RED), "observed, outside"))
        coverage = 1 - is_outside.sum() / observed_count
        note += f"The intervals contain {coverage:.0%} of the {observed_count:,} observed values drawn."

    title = "Predictions" if candidates is None else "Candidates and their aggregate"
    figure, (axes,) = layout.create_figure(title, legend=legend, note=note)
    edges = np.repeat(np.r_[0, x] + 0.5, 2)[1:-1]
    axes.fill_between(edges, np.repeat(low, 2), np.repeat(high, 2), color=INTERVAL_COLOR, linewidth=0)
    if candidates is not None:
        axes.plot(np.repeat(x, candidates.shape[1]), candidates[order].ravel(), "_", color=style.GREY, ms=3, mew=0.8)
    axes.plot(x, predictions, color=style.BLUE, linewidth=1.8, marker="o" if len(x) < 30 else "")
    if response is not None:
        axes.plot(x[~is_outside], observed[~is_outside], "o", color=style.BLACK, markersize=2.2)
        axes.plot(x[is_outside], observed[is_outside], "x", color=style.RED, markersize=4)
    name = "response" if response is None or response.name in (None, "y") else response.name
    axes.set(xlabel="rows, in order of the prediction", ylabel=truncate_label(name, 3), xmargin=0.01)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    return figure


def create_confusion_plot(classes: Array, get_labels: Callable[[], tuple[Any, pd.Series]]) -> Plot:
    """`get_labels` returns the predicted and observed classes, and is called only if the plot is drawn."""
    caption = "Counts by observed and predicted class, shaded by row proportion. The diagonal is correct predictions."
    return Plot("confusion", caption, lambda: _draw_confusion_matrix(classes, *get_labels()))


def _draw_confusion_matrix(classes: Array, predicted: Array, observed: pd.Series) -> Figure:
    class_index = pd.Index(classes, dtype=object)
    predicted_codes, observed_codes = (class_index.get_indexer(np.asarray(x, object)) for x in (predicted, observed))
    is_known = observed_codes >= 0
    if not is_known.any():
        raise DataError(t"{Argument('y')} contains none of the classes that the model predicts.")
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (observed_codes[is_known], predicted_codes[is_known]), 1)
    indices, note = select_largest(counts.sum(axis=1), MAX_CLASSES, "most frequent classes")
    if not is_known.all():
        note += f"{(~is_known).sum():,} rows of an unknown class are omitted."

    title = f"Predicted classes: {counts.trace() / counts.sum():.1%} correct"
    names, rates = classes[indices], compute_proportions(counts)[np.ix_(indices, indices)]
    cell_size = float(np.clip(2.8 / len(names), 0.45, 1))
    bottom = layout.measure_x_label_height(names, cell_size) + 0.3
    figure, (axes,) = layout.create_row_figure(
        title, names, cell_size, cell_size * len(names), y_label="observed", bottom=bottom, note=note
    )
    axes.imshow(rates, "Greys", vmin=0, vmax=1.25, aspect="auto", interpolation="none")
    for (i, j), count in np.ndenumerate(counts[np.ix_(indices, indices)]):
        color = "white" if rates[i, j] > 0.65 else style.BLACK
        axes.text(j, i, f"{count:,}", ha="center", va="center", color=color, size=style.SMALL_FONT_SIZE)
    layout.set_x_labels(axes, range(len(names)), names, cell_size)
    axes.set_xlabel("predicted")
    return figure


def list_consensus_plots(estimator: Any, data: Any, y: Any) -> Iterator[Plot]:
    caption = "Each candidate's out-of-sample error, against the aggregate's at the dashed line; lower is better."
    yield Plot("candidates", caption, partial(_draw_candidates, estimator))
    if data is None:
        return
    if hasattr(estimator, "classes_"):
        predictive = estimator.predictive(data)
        response = None if y is None else _align_response(y, predictive.index, by_label=False)
        yield from list_predictive_plots(predictive, response)
    else:
        caption = "The aggregate prediction and its 90% interval among the candidates' predictions, row by row."
        if y is not None:
            caption += " On new rows, about nine observed values in ten should fall inside."
        yield Plot("predictions", caption, partial(_draw_aggregate, estimator, data, y))


def _draw_candidates(estimator: Any) -> Figure:
    table = estimator.candidates_
    indices, note = select_largest(-table["error"].to_numpy(), MAX_LABELS, "best candidates")
    table = table.iloc[indices].sort_values("error")
    has_weights = "weight" in table and table["weight"].notna().any()
    legend = [
        (style.create_marker_handle(), "candidate"),
        (style.create_line_handle(color=style.BLUE, linestyle="--"), "aggregate"),
    ]
    panel_width, panel_count = (2.4, 2) if has_weights else (4, 1)
    figure, panels = layout.create_row_figure(
        "Candidates", table.index, 0.28, panel_width, panel_count, legend=legend, note=note
    )
    panels[0].plot(table["error"], np.arange(len(table)), "o", color=style.BLACK)
    panels[0].axvline(estimator.error_, color=style.BLUE, linestyle="--")
    panels[0].set(xlabel="error rate" if hasattr(estimator, "classes_") else "root mean squared error", xmargin=0.1)
    panels[0].grid(axis="y")
    if has_weights:
        _draw_weight_bars(panels[1], table["weight"].to_numpy(), "stacking weight")
    return figure


def _draw_weight_bars(axes: Axes, weights: Array, x_label: str) -> None:
    bars = axes.barh(range(len(weights)), weights, 0.65, color="#999999")
    axes.bar_label(bars, fmt="%.2f", padding=3, size=style.SMALL_FONT_SIZE)
    axes.set(xlabel=x_label, xlim=(min(0, weights.min()), 1.2 * weights.max()))


def _draw_aggregate(estimator: Any, data: Any, y: Any) -> Figure:
    data = to_pandas(data)
    data = data if isinstance(data, pd.DataFrame) else np.asanyarray(data)
    response = None if y is None else pair_response_with_rows(y, data)
    indices, note = subsample_rows(np.ones(len(data)), MAX_ROWS)
    data = data.take(indices, axis=0)
    intervals, candidates = estimator.predictive(data).to_frame(), estimator.predict_candidates(data)
    return _draw_predictions(intervals.to_numpy(), response, indices, candidates.to_numpy(), note)


def draw_model_weights(result: Average) -> Figure:
    indices, note = select_largest(result.weights.to_numpy(), MAX_LABELS, "models of largest weight")
    weights = result.weights.iloc[indices]
    method = str(weights.name).replace("bic", "BIC").replace("bma", "BMA")
    figure, (axes,) = layout.create_row_figure("Weights of the models", weights.index, 0.28, note=note)
    _draw_weight_bars(axes, weights.to_numpy(), f"weight, by {method}")
    return figure
