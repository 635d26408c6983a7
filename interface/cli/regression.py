"""Applies a saved regression: clusters for the rows that have a response, and predictions for the others."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import typer

from mixzoo.aggregation.predictive import Predictive
from mixzoo.cli.readers.regression import get_regression_encoder
from mixzoo.core.arrays import Array, Params
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.results import Fit
from mixzoo.models.families.regression.base import BaseRegressionModel
from mixzoo.models.families.regression.encoder import find_observed
from mixzoo.models.families.regression.growth.model import GrowthModel
from mixzoo.models.families.regression.responses.levels import RankingResponse
from mixzoo.models.groups.encoder import strip_groups
from mixzoo.models.groups.model import GroupedModel, select_group
from mixzoo.models.predictive_mixture import PredictiveMixture

CHUNK_SIZE = 256  # units


def predict_responses(
    fit: Fit, frame: pd.DataFrame, covariates: Any, groups: Any, level: float, is_by_row: bool = False
) -> pd.DataFrame:
    """A table by row, with predictions, if `is_by_row` or a response is missing; else the memberships by unit."""
    encoder = get_regression_encoder(fit.blocks)
    clusters = fit.to_frame(frame, covariates=covariates, groups=groups)
    has_response = find_observed(encoder.split_fields(encoder.encode_observations(frame)))
    if has_response.all() and not is_by_row:
        return clusters
    unit_indices = np.arange(len(frame)) if encoder.group is None else pd.factorize(frame[encoder.group])[0]
    is_classified = np.bincount(unit_indices, has_response)[unit_indices] > 0
    table = clusters.take(unit_indices).reset_index(drop=True).astype({"cluster": object})[is_classified]
    table = table.reindex(range(len(frame)), columns=table.columns if is_classified.any() else [])
    if encoder.group is not None and encoder.group != frame.index.name:
        table.insert(0, encoder.group, frame[encoder.group].to_numpy(), allow_duplicates=True)

    data, _, covariates, groups = fit.blocks.align(frame, covariates, groups)
    rows = fit.blocks.encode(data, covariates, groups)
    memberships = clusters.iloc[:, 1 : 1 + fit.n_clusters].to_numpy() + 1e-300  # any noise predicts nothing
    memberships /= memberships.sum(axis=1, keepdims=True)
    row_order = np.argsort(unit_indices, kind="stable")
    unit_starts, parts = np.searchsorted(unit_indices[row_order], np.arange(len(clusters))), []
    for model, params, block, indices in _split_units(fit, rows):
        fields = encoder.split_fields(encoder.split_units(block))
        if (is_target := ~find_observed(fields) & ~np.isnan(fields.offsets)).any():
            with numeric_context():
                part = _predict_targets(model, params, block, is_target, memberships[indices], level)
            units, positions = is_target.nonzero()
            parts.append(part.set_axis(row_order[unit_starts[indices[units]] + positions]))
    if omitted_count := int((~has_response).sum()) - sum(map(len, parts)):
        typer.echo(f"Warning: rows that lack a predictor get no prediction ({omitted_count:,}).", err=True)
    if encoder.response_terms[0][0][1]:
        typer.echo(f"The predictions are of {encoder.variables[0]}.", err=True)
    predictions = pd.concat(parts) if parts else pd.DataFrame(columns=["prediction"])
    return pd.concat([table, predictions.reindex(table.index)], axis=1).set_axis(frame.index)


def _split_units(fit: Fit, rows: tuple[Array, ...]) -> Iterator[tuple[BaseRegressionModel, Params, Array, Array]]:
    """The model, parameters, encoded rows and indices of each chunk of units that share their parameters."""
    model: Any = fit.blocks.models[0]
    params, block, codes = fit.block_params[0], rows[0], np.zeros(len(rows[0]), int)
    if is_grouped := isinstance(model, GroupedModel):
        weight_model: Any = fit.blocks.weight_model
        model, block, codes = model.inner, strip_groups(block), weight_model.decode_groups(rows[-1])
    for code in np.unique(codes):
        group_params, members = select_group(params, code, 1) if is_grouped else params, np.flatnonzero(codes == code)
        for indices in np.split(members, range(CHUNK_SIZE, len(members), CHUNK_SIZE)):
            yield model, group_params, block[indices], indices


def _predict_targets(
    model: BaseRegressionModel, params: Params, rows: Array, is_target: Array, memberships: Array, level: float
) -> pd.DataFrame:
    """A row for each observation that the mask `is_target` (unit, observation) selects."""
    encoder, memberships = model.encoder, memberships[is_target.nonzero()[0]]
    response, fields = encoder.response, encoder.split_fields(encoder.split_units(rows)[is_target])
    if isinstance(response, RankingResponse):
        probabilities = np.vecmat(memberships, response.compute_probabilities(model.compute_predictors(fields, params)))
        return _tabulate_probabilities(probabilities, response.classes, "first")
    atoms = model.predict_by_cluster(fields, params)
    if isinstance(model, GrowthModel):
        atoms = _condition_on_units(model, params, rows, is_target, atoms)
    atoms = model.mix_clusters(atoms, memberships).broadcast_fields()
    if response.levels is not None:
        return _tabulate_probabilities(atoms.weights, response.levels, str(encoder.variables[0]))
    index = pd.RangeIndex(len(memberships))
    predictive = Predictive(atoms.mean, index, lambda span: PredictiveMixture(*(array[span] for array in atoms)))
    return predictive.to_frame(level)


def _condition_on_units(
    model: GrowthModel, params: Params, rows: Array, is_target: Array, marginal: PredictiveMixture
) -> PredictiveMixture:
    """Update the `marginal` atoms of the targets with what their units' responses say about the random effects."""
    fields, dataset = model.encoder.split_fields(model.encoder.split_units(rows)), model.params_to_dataset(params)
    covariances, variances = dataset["random_covariance"].to_numpy(), dataset["sd"].to_numpy() ** 2
    observed_design = np.where(find_observed(fields)[..., np.newaxis], fields.random_design, 0)
    precisions = (observed_design.mT @ observed_design)[:, np.newaxis] / variances[:, np.newaxis, np.newaxis]
    # (D⁻¹ + Z'Z / σ²)⁻¹, in a form that allows a singular D.
    conditional = np.linalg.solve(np.eye(covariances.shape[1]) + covariances @ precisions, covariances)
    units, design = is_target.nonzero()[0], fields.random_design[is_target][:, np.newaxis]
    shifts = np.vecdot(design, model.predict_random_effects(rows, params)[units])
    deviations = np.sqrt(np.vecdot(design, np.matvec(conditional[units], design)) + variances)
    shifts, deviations = (array[..., np.newaxis] / model.response_scale for array in (shifts, deviations))
    return PredictiveMixture(marginal.values + shifts, marginal.weights, deviations)


def _tabulate_probabilities(probabilities: Array, levels: tuple[Any, ...], name: str) -> pd.DataFrame:
    table = pd.DataFrame(probabilities, columns=[f"p_{name}={level}" for level in levels])
    table.insert(0, "prediction", np.array(levels, object)[probabilities.argmax(axis=1)])
    return table
