"""The models that are compared when a family is None, or leaves an option to the criterion."""

from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.errors import FitError, MixzooError
from mixzoo.datasets.tables.blocks import select_block
from mixzoo.datasets.weights import RowWeights
from mixzoo.inference.column_types.search import infer_readings
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.fitter import Fitter
from mixzoo.inference.inputs import Inputs
from mixzoo.inference.results import Fit
from mixzoo.inference.selection.candidates import Candidate, SelectionJob, list_candidates
from mixzoo.inference.selection.explanation import explain_choice
from mixzoo.models.families.alternatives import ALTERNATIVES, simplify_for_one_column
from mixzoo.models.family import Family
from mixzoo.models.mixture import Mixture

MAX_COMPARISON_ROWS = 10_000  # above twice as many, the alternatives are compared on a sample of this size
SHORTLIST_SIZE = 2
# An alternative is omitted if an iteration costs over this many times the first model's, and over the minimum.
MAX_COST_RATIO, MIN_OMITTED_COST = 20, 1e5


def read_candidates(
    mixture: Mixture, inputs: Inputs, cluster_counts: Sequence[int], previous: EncodedData | None = None
) -> list[EncodedData]:
    """The data encoded for each model that `mixture` stands for. `previous` is as in `EncodedData.from_inputs`."""
    if mixture.family is not None:
        return _encode_mixtures(_list_variants(mixture, inputs), inputs, previous)
    weights = inputs.row_weights.compute_effective_weights()
    readings = infer_readings(inputs.data, weights, cluster_counts)
    return read_alternatives([replace(mixture, family=reading) for reading in readings], inputs, cluster_counts)


def read_alternatives(
    readings: Sequence[Mixture], inputs: Inputs, cluster_counts: Sequence[int], fixed_keys: Container[Hashable] = ()
) -> list[EncodedData]:
    """The data encoded for the inferred `readings`, and with each kind of block replaced by its alternatives.

    The blocks at `fixed_keys` are not replaced.
    """
    mixtures = list(readings)
    for classes, alternatives in ALTERNATIVES.items():
        reading = max(readings, key=partial(_count_columns, classes=classes))
        blocks = _get_blocks(reading.family)
        replaced = {key: family for key, family in blocks.items() if type(family) in classes and key not in fixed_keys}
        for convert, noise in alternatives if replaced else []:
            converted = {key: convert(family) for key, family in replaced.items()}
            mixtures.append(replace(_with_blocks(reading, blocks | converted), noise=reading.noise or noise))
    for index, mixture in enumerate(mixtures):
        blocks = _get_blocks(mixture.family)
        single_keys = [key for key in blocks if not isinstance(key, tuple) and key not in fixed_keys]
        if not isinstance(inputs.data, Mapping):  # the key of an entry can stand for several columns
            simplified = {key: simplify_for_one_column(blocks[key]) for key in single_keys if key is not None}
            mixtures[index] = _with_blocks(mixture, blocks | simplified)
    distinct_mixtures = {repr(mixture): mixture for mixture in mixtures}.values()
    mixtures = [variant for mixture in distinct_mixtures for variant in _list_variants(mixture, inputs)]
    return _encode_mixtures(_create_shortlist(mixtures, inputs, cluster_counts), inputs)


def reserve_outliers_for_noise(datasets: list[EncodedData]) -> list[EncodedData]:
    """If some model has noise, no model may fit a few outlying rows by a cluster, which would cost it less."""
    if len(datasets) == 1 or not any(dataset.mixture.noise for dataset in datasets):
        return datasets
    return [dataset.with_same_rows(rejects_tiny_clusters=True) for dataset in datasets]


def infer_mixture(mixture: Mixture, inputs: Inputs, cluster_counts: Sequence[int], is_bayesian: bool) -> Mixture:
    """`mixture`, with one inferred family if it has none. If `is_bayesian`, that family has a prior."""
    if mixture.family is not None:
        return mixture
    weights = inputs.row_weights.compute_effective_weights()
    return replace(mixture, family=infer_readings(inputs.data, weights, cluster_counts, is_bayesian=is_bayesian)[0])


def get_baseline(mixture: Mixture, inputs: Inputs) -> Mixture | None:
    """`mixture` with the baselines of its families, or None if they have none."""
    blocks = _get_blocks(mixture.family)
    baselines = {
        key: family.get_baseline(_select_data(mixture, key, inputs), inputs.row_weights.values) or family
        for key, family in blocks.items()
        if type(family).get_baseline is not Family.get_baseline
    }
    return None if blocks | baselines == blocks else _with_blocks(mixture, blocks | baselines)


def _select_data(mixture: Mixture, key: Hashable, inputs: Inputs) -> Any:
    """The data of the block `key`. One family for a mapping of data is given its first entry."""
    if not isinstance(mixture.family, Family):
        return select_block(inputs.data, key)
    return next(iter(inputs.data.values())) if isinstance(inputs.data, Mapping) else inputs.data


def _count_columns(mixture: Mixture, classes: tuple[type, ...]) -> int:
    keys = [key for key, family in _get_blocks(mixture.family).items() if type(family) in classes]
    return sum(len(key) if isinstance(key, tuple) else 1 for key in keys)


def _get_blocks(families: Any) -> dict[Hashable, Family]:
    return {None: families} if isinstance(families, Family) else dict(families)


def _with_blocks(mixture: Mixture, blocks: dict[Hashable, Family]) -> Mixture:
    return replace(mixture, family=blocks[None] if isinstance(mixture.family, Family) else blocks)


def _list_variants(mixture: Mixture, inputs: Inputs) -> list[Mixture]:
    """The variants of the blocks, in step: the n-th mixture has the n-th variant of each, or its last."""
    blocks, weights = _get_blocks(mixture.family), inputs.row_weights.values
    variants = [
        [family]
        if type(family).list_variants is Family.list_variants
        else family.list_variants(_select_data(mixture, key, inputs), weights)
        for key, family in blocks.items()
    ]
    return [
        _with_blocks(
            mixture, {key: options[min(index, len(options) - 1)] for key, options in zip(blocks, variants, strict=True)}
        )
        for index in range(max(map(len, variants)))
    ]


def _encode_mixtures(
    mixtures: Sequence[Mixture], inputs: Inputs, previous: EncodedData | None = None
) -> list[EncodedData]:
    """The data for those of `mixtures` that accept them, are comparable with the first, and are not far costlier."""
    datasets: list[EncodedData] = []
    errors: list[MixzooError] = []
    for mixture in mixtures:
        try:
            dataset = EncodedData.from_inputs(mixture, inputs, previous=datasets[-1] if datasets else previous)
            if not datasets or _is_alternative(dataset, datasets[0]):
                datasets.append(dataset)
        except MixzooError as error:
            errors.append(error)
            # A fault in one row may suit a more robust model, and a list of invariant columns a separable one.
            if not datasets and errors[0].row is None and errors[0].parameter != "invariant":
                break
    if not datasets:
        raise errors[0]
    return datasets


def _is_alternative(dataset: EncodedData, first: EncodedData) -> bool:
    if dataset.blocks.get_sample_space() != first.blocks.get_sample_space():
        return False
    cost, first_cost = (data.to_weighted_data(1, None).iteration_cost for data in (dataset, first))
    return bool(np.isfinite(cost) and cost <= max(MIN_OMITTED_COST, MAX_COST_RATIO * first_cost))


def _create_shortlist(mixtures: list[Mixture], inputs: Inputs, cluster_counts: Sequence[int]) -> list[Mixture]:
    """For a large table, the best mixtures on a sample, with the first and the most flexible of their kinds."""
    positive_indices = np.flatnonzero(inputs.row_weights.values)
    is_table = isinstance(inputs.data, pd.DataFrame | pd.Series | np.ndarray)
    if len(positive_indices) <= 2 * MAX_COMPARISON_ROWS or not is_table or len(mixtures) <= SHORTLIST_SIZE + 1:
        return mixtures
    rows = np.sort(np.random.default_rng(0).choice(positive_indices, MAX_COMPARISON_ROWS, replace=False))
    weights = RowWeights(inputs.row_weights.compute_effective_weights()[rows], None)
    try:
        datasets = _encode_mixtures(mixtures, Inputs(inputs.data.take(rows, axis=0), pd.RangeIndex(len(rows)), weights))
    except MixzooError:  # a sparse column can be empty or constant in the sample
        return mixtures[:1]
    candidates = list_candidates(datasets, cluster_counts)
    job = SelectionJob(candidates, reserve_outliers_for_noise(datasets), Fitter.from_options(random_state=0), "bic")
    job.screen()
    ranked = dict.fromkeys(
        job.candidates[index].dataset_index for index in sorted(job.scores, key=job.scores.__getitem__)
    )
    best = [datasets[index].mixture for index in list(ranked)[:SHORTLIST_SIZE]]
    # A sample can miss rare outliers, which only the robust model of the first reading then accommodates.
    robust = [mixture for mixture in mixtures if mixture.noise][-1:]
    return list({repr(mixture): mixture for mixture in [mixtures[0], *best, *robust]}.values())


def fit_best_model(datasets: list[EncodedData], fitter: Fitter) -> Fit:
    """The fit of lowest BIC among the models of `datasets`, with an explanation of the choice."""
    candidates = [Candidate(dataset.mixture, index) for index, dataset in enumerate(datasets)]
    job = SelectionJob(candidates, reserve_outliers_for_noise(datasets), fitter, "bic", needs_table=False)
    job.run()
    fits = {index: fit for index, fit in job.results.items() if isinstance(fit, Fit)}
    if not fits:
        raise FitError(t"{job.results[0]}")
    scores = job.scores or {index: fit.compute_design_criterion() for index, fit in fits.items()}
    ranked = sorted(scores, key=scores.__getitem__)
    explanation = explain_choice([(candidates[index].mixture, scores[index]) for index in ranked], "BIC")
    return replace(fits[ranked[0]], training_data=datasets[ranked[0]], explanation=explanation)
