"""The tables of a fit that need no standard errors: sizes, classification, item probabilities, discrete parameters."""

import itertools
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.exporting.table import NumberFormat, Table
from mixzoo.inference.results import Fit
from mixzoo.inference.uncertainty.intervals import is_continuous
from mixzoo.models.blocks import is_variable_name
from mixzoo.models.capabilities import HasDistinctiveTerms
from mixzoo.models.component import ComponentModel
from mixzoo.models.parameters.labels import ORDERING, create_index

TERM_COUNT = 20  # for each cluster
OCC_HEADING = "Odds of correct classification"


def list_cluster_tables(fit: Fit) -> Iterator[Table]:
    headings = [format_cluster_heading(name) for name in fit.clusters]
    yield from _list_classification_tables(fit, [*headings, "Noise"][: fit.component_count])
    if (probabilities := tabulate_item_probabilities(fit)) is not None:
        title, formats = "Item probabilities by class", dict.fromkeys(headings, NumberFormat.PROBABILITY)
        yield Table("Item probabilities", title, probabilities.set_axis(headings, axis=1), (), formats)
    yield from _list_term_tables(fit, headings)
    if records := list(_list_discrete_params(fit.params)):
        keys, values = zip(*records, strict=True)
        frame = pd.DataFrame(values, pd.MultiIndex.from_tuples(keys, names=["Parameter", "Of"]), headings, object)
        formats = dict.fromkeys(headings, NumberFormat.LABEL)
        yield Table("Discrete parameters", "Discrete parameters by class", frame, (), formats)


def format_cluster_heading(name: Hashable) -> str:
    return name if isinstance(name, str) else f"Class {name}"


def _list_classification_tables(fit: Fit, headings: list[str]) -> Iterator[Table]:
    table = fit.classification.set_axis(pd.Index(headings, name="Class"))
    notes = ("Rows count by their weights.",) * (fit.weight_kind is not None)
    sizes = table[["weight", "count", "proportion"]].assign(expected=table["weight"] * fit.n_obs).iloc[:, [0, 3, 1, 2]]
    formats = {
        "Estimated proportion": NumberFormat.PROBABILITY,
        "Estimated count": NumberFormat.COUNT,
        "Assigned count": NumberFormat.COUNT,
        "Assigned proportion": NumberFormat.PROBABILITY,
    }
    subject = "row" if fit.blocks.unit_column is None else f"unit ({fit.blocks.unit_column})"
    note = f"Estimated sizes are the model's; each {subject} is assigned to its most probable class."
    yield Table("Class sizes", "Class sizes", sizes.set_axis(list(formats), axis=1), (note, *notes), formats)
    if len(headings) > 1:
        averages = table.drop(columns=["proportion", "weight"]).set_axis(["Count", *headings, OCC_HEADING], axis=1)
        formats = {"Count": NumberFormat.COUNT, OCC_HEADING: NumberFormat.STATISTIC}
        formats |= dict.fromkeys(headings, NumberFormat.PROBABILITY)
        title, notes = "Average posterior probabilities by assigned class", (f"Entropy: {fit.entropy:.3f}.", *notes)
        yield Table("Classification", title, averages.rename_axis("Assigned class"), notes, formats)


def _list_term_tables(fit: Fit, headings: list[str]) -> Iterator[Table]:
    for prefix, model, params in zip(fit.blocks.get_prefixes(), fit.blocks.models, fit.block_params, strict=False):
        if isinstance(model, HasDistinctiveTerms):
            terms = model.find_distinctive_terms(params, TERM_COUNT).terms
            frame = pd.DataFrame(dict(enumerate(list(map(str, names)) for names in terms))).set_axis(headings, axis=1)
            frame.index = pd.Index(list(range(1, len(frame) + 1)), name="Rank")
            block = f": {prefix.removesuffix('_')}" * bool(prefix)
            note = f"The parameters of all {len(model.encoder.variables):,} terms are in the fit's params."
            formats = dict.fromkeys(headings, NumberFormat.LABEL)
            yield Table(f"Distinctive terms{block}", f"Most distinctive terms by class{block}", frame, (note,), formats)


def tabulate_item_probabilities(fit: Fit) -> pd.DataFrame | None:
    """A row for each level of each categorical, ordinal or binary item, and a column for each cluster."""
    records = []
    for name, model, params in zip(fit.blocks.block_names or [None], fit.blocks.models, fit.block_params, strict=False):
        if isinstance(model, HasDistinctiveTerms):
            continue
        has_prefix = not (name is None or fit.blocks.is_tabular or is_variable_name(name, model))
        for item, level, group, values in _list_level_probabilities(model, params):
            records.append((f"{name}, {item}" if has_prefix else item, level, group, values))
    if not records:
        return None
    *labels, values = zip(*records, strict=True)
    index = pd.MultiIndex.from_arrays(
        [pd.Index(level_labels, dtype=object, tupleize_cols=False) for level_labels in labels],
        names=["Item", "Level", "Group"],
    )
    has_groups = any(group != "" for group in labels[-1])
    return pd.DataFrame(values, index if has_groups else index.droplevel("Group"), create_index(fit.clusters))


def _list_level_probabilities(model: ComponentModel, params: Params) -> Iterator[tuple[Any, Any, str, Array]]:
    """The item, the level, any other labels such as a group, and the probability in each cluster."""
    probabilities, encoder = model.params_to_dataset(params).get("probability"), model.encoder
    if probabilities is None or "column" not in probabilities.dims:
        return
    if "level" not in probabilities.dims:
        support = getattr(getattr(encoder, "inner", encoder), "support", None)  # a wrapper has an inner encoder
        if support is None or (support.low, support.high, support.whole) != (0, 1, True):
            return
        probabilities = xr.concat([1 - probabilities, probabilities], pd.Index([0, 1], name="level"))
    probabilities = probabilities.transpose("column", "level", ..., "cluster")
    positions = {level: index for index, level in enumerate(probabilities["level"].values.tolist())}
    other_labels = _join_labels(probabilities, probabilities.dims[2:-1])
    values = probabilities.to_numpy().reshape(*probabilities.shape[:2], len(other_labels), -1)
    for index, (item, item_values) in enumerate(zip(encoder.variables, values, strict=True)):
        for level in encoder.get_levels(index) or positions:
            for label, row in zip(other_labels, item_values[positions[level]], strict=True):
                yield item, level, label, row


def _list_discrete_params(dataset: xr.Dataset) -> Iterator[tuple[tuple[str, str], list[Any]]]:
    """The name and labels of each mode, ordering or dimension, and its value in each cluster."""
    for name, parameter in dataset.data_vars.items():
        if is_continuous(parameter) or "cluster" not in parameter.dims:
            continue
        parameter = parameter.transpose("cluster", ...)
        values, dims = parameter.to_numpy(), parameter.dims[1:]
        if ORDERING in parameter.attrs:
            orderings = values.reshape(-1, values.shape[-1])
            values, dims = np.array([" > ".join(map(str, ordering)) for ordering in orderings], object), dims[:-1]
        rows = values.reshape(parameter.sizes["cluster"], -1).T.tolist()
        for label, row in zip(_join_labels(parameter, dims), rows, strict=True):
            yield (str(name), label), row


def _join_labels(array: xr.DataArray, dims: tuple[Hashable, ...]) -> list[str]:
    """A label for each combination of the coordinates of `dims`, in C order."""
    return [", ".join(map(str, labels)) for labels in itertools.product(*(array[dim].values for dim in dims))]
