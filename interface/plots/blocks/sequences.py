"""State sequences and state occupation by cluster, and optimal encodings."""

from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from mixzoo.core.arrays import Array
from mixzoo.datasets.sequences.points import MISSING
from mixzoo.datasets.sequences.sequences import StateSequences
from mixzoo.models.families.sequences.fpca import SequenceFPCA
from mixzoo.plots import layout, style
from mixzoo.plots.blocks.curves import configure_time_axis, list_score_plots
from mixzoo.plots.data import MAX_COSTLY_DRAWS, MAX_LABELS, BlockData, Plot, compute_proportions
from mixzoo.plots.labels import truncate_label

MAX_SEQUENCES = 150  # per cluster
MAX_TIMES, MAX_ENCODINGS = 100, 4
MIN_DRAWN_OCCUPATION = 0.01  # an encoding has little effect on the scores, and a high variance, below this
PANEL_SIZE = (2.8, 2.1)


def list_plots(block: BlockData) -> Iterator[Plot]:
    caption = "Each line is a sequence of the cluster, coloured by state. White is unobserved."
    yield Plot("sequences", caption, partial(_draw_sequences, block))
    caption = "The probability of each state over time, under each cluster's chain."
    if block.rows is not None:
        caption += " If the observed proportions differ from it, the transitions change with time or duration."
    yield Plot("occupation", caption, partial(_draw_occupation, block))


def list_encoding_plots(result: SequenceFPCA, data: Any, y: Any) -> Iterator[Plot]:
    caption = "A sequence's score adds up, over time, the encoding of the state that it is in."
    yield Plot("encodings", caption, partial(_draw_encodings, result))
    yield from list_score_plots(result, data, y)


def _get_state_colors(state_count: int) -> Array:
    if state_count <= len(style.PALETTE):
        return np.asarray(mpl.colors.to_rgba_array(style.PALETTE[:state_count]))
    return np.asarray(mpl.colormaps["turbo"](np.linspace(0, 1, state_count)))


def _create_state_figure(
    title: str, states: tuple[Hashable, ...], panel_count: int, column_count: int, note: str
) -> tuple[Figure, list[Axes]]:
    pairs = zip(_get_state_colors(len(states)), states[:MAX_LABELS], strict=False)
    legend = [(style.create_patch_handle(color), str(state)) for color, state in pairs]
    return layout.create_figure(title, panel_count, column_count, PANEL_SIZE, top=0.15, legend=legend, note=note)


def _format_time_label(block: BlockData) -> str:
    return f"{'days' if block.model.has_dates else 'time'} since the start"


def _find_states(sequences: StateSequences, elapsed_times: Array) -> Array:
    """The codes (sequence, time) at `elapsed_times` after each start. Panel timing takes the last observation."""
    offsets = sequences.times - sequences.times[:, :1]
    tolerance, durations = 1e-9 * elapsed_times[-1], np.nanmax(offsets, axis=1)
    columns = np.column_stack([(offsets <= time + tolerance).sum(axis=1) - 1 for time in elapsed_times])
    is_inside = elapsed_times <= durations[:, np.newaxis] + tolerance
    return np.where(is_inside, np.take_along_axis(sequences.codes, columns, axis=1), MISSING)


def _create_elapsed_times(block: BlockData) -> Array:
    times = block.model.simulation_times - block.model.simulation_times[0]
    if block.model.timing == "continuous":
        return np.linspace(0, times[-1], MAX_TIMES)
    return np.asarray(times[:: 1 + len(times) // MAX_TIMES])


def _select_sequences(block: BlockData) -> tuple[list[Array], str]:
    """For each cluster, encoded rows for which it is the most probable, or else simulated ones; and a note."""
    if block.rows is None:
        return list(block.simulate_clusters(MAX_SEQUENCES)), "The sequences are simulated from the fit."
    weights, labels, rng = block.memberships.sum(axis=1), block.memberships.argmax(axis=1), np.random.default_rng(0)
    members = [np.flatnonzero((labels == k) & (weights > 0)) for k in range(block.n_clusters)]
    note = f"A random {MAX_SEQUENCES} sequences of a larger cluster are drawn. "
    samples = [block.rows[rng.permutation(indices)[:MAX_SEQUENCES]] for indices in members]
    return samples, note * (max(map(len, members)) > MAX_SEQUENCES)


def _draw_sequences(block: BlockData) -> Figure:
    samples, note = _select_sequences(block)
    title, states = block.format_title("Sequences by cluster"), block.model.states
    figure, panels = _create_state_figure(title, states, block.n_clusters, 3, note)
    for axes, sample, name, weight in zip(panels, samples, block.cluster_names, block.weights, strict=True):
        axes.set(title=f"{truncate_label(name, 2)} ({weight:.0%})", xlabel=_format_time_label(block), yticks=[])
        axes.set_ylabel("sequence")
        if not len(sample):
            continue
        sequences = block.encoder.decode(sample)
        sequences = sequences[np.lexsort(_find_states(sequences, _create_elapsed_times(block)).T)]
        starts, ends = (times - sequences.times[:, :1] for times in (sequences.times, sequences._compute_spell_ends()))
        if sequences.timing == "panel":
            ends = starts + np.nanmax(starts) / MAX_TIMES
        rows, columns = np.nonzero(sequences.codes != MISSING)
        vertices = style.compute_rectangle_vertices(starts[rows, columns], ends[rows, columns], rows, rows + 1)
        colors = _get_state_colors(len(states))[sequences.codes[rows, columns]]
        axes.add_collection(PolyCollection(vertices, facecolors=colors, lw=0, antialiased=False, rasterized=True))
        axes.set_ylim(len(sequences), 0)
    for axes in panels:
        axes.set_xlim(0, max(0, *(panel.dataLim.x1 for panel in panels)) or 1)
    return figure


def _draw_occupation(block: BlockData) -> Figure:
    times, states = _create_elapsed_times(block), block.model.states
    fitted = block.estimate(lambda draw: draw.model.compute_occupation(draw.params, times), MAX_COSTLY_DRAWS)
    tables, note = {"fitted": fitted.value}, "Fitted values are posterior means. " * bool(block.parent.draws)
    if block.rows is not None:
        codes = _find_states(block.encoder.decode(block.rows), times)
        totals = np.stack([block.memberships.T @ (codes == code) for code in range(len(states))], axis=2)
        tables = {"observed": compute_proportions(totals), **tables}
        note += "Observed states are carried forward between observations. " * (block.model.timing == "panel")
    title = block.format_title("State occupation by cluster")
    figure, panels = _create_state_figure(title, states, block.n_clusters * len(tables), 2, note)
    for index, axes in enumerate(panels):
        cluster, kind = index // len(tables), list(tables)[index % len(tables)]
        axes.stackplot(times, tables[kind][cluster].T, colors=_get_state_colors(len(states)), linewidth=0)
        axes.set(title=f"{truncate_label(block.cluster_names[cluster], 2)}, {kind}", ylim=(0, 1), xmargin=0)
        axes.set(xlabel=_format_time_label(block), ylabel="proportion")
    return figure


def _draw_encodings(result: SequenceFPCA) -> Figure:
    functions, states = result.functions(), result.encoder.states
    encodings = functions["encoding"].where(functions["occupation"] >= MIN_DRAWN_OCCUPATION).values[:MAX_ENCODINGS]
    note = f"A state is drawn while it holds at least {MIN_DRAWN_OCCUPATION:.0%} of the sequences."
    figure, panels = _create_state_figure("Optimal encodings", states, len(encodings), 2, note)
    for index, axes in enumerate(panels):
        x = configure_time_axis(axes, functions["time"].values, PANEL_SIZE[0])
        axes.axhline(0, color=style.LIGHT_GREY, linewidth=0.8)
        for values, color in zip(encodings[index].T, _get_state_colors(len(states)), strict=True):
            axes.plot(x, values, color=color, linewidth=1.8)
        title = f"component {index + 1} ({result.explained_variance_ratio.values[index]:.1%})"
        axes.set(title=title, xlabel="time", ylabel="encoding", xmargin=0.01)
    return figure
