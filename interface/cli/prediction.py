"""The command that applies a saved model to a new file."""

import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import typer

import mixzoo as mz
from mixzoo.cli import kfc, regression
from mixzoo.cli.directory import open_directory, write_partitions
from mixzoo.cli.outputs import check_output_paths, stage_outputs, write_csv
from mixzoo.cli.readers.auxiliary import read_groups
from mixzoo.cli.readers.covariates import get_covariate_names, read_covariates
from mixzoo.cli.readers.dispatch import get_data_kind, read_new_data
from mixzoo.cli.saved_options import apply_saved_options
from mixzoo.cli.source import CURVE_OPTIONS, SEQUENCE_OPTIONS, Source
from mixzoo.inference.partitioned.source import TABLE_KINDS
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.groups.blocks import BlocksWithGroups


def run_predict(
    fit_path: Path, source: Source, level: float, output_path: Path | None, force: bool, ignore_saved_options: bool
) -> None:
    if output_path is not None:
        check_output_paths([output_path], [fit_path, source.path], force)
    fit = mz.load(fit_path)
    mixture = fit.best if isinstance(fit, mz.Selection) else fit
    blocks = getattr(mixture, "blocks", None)
    is_directory = source.path.is_dir() and (blocks is None or get_data_kind(mixture) in TABLE_KINDS)
    with open_directory(source, getattr(blocks, "unit_column", None)) if is_directory else nullcontext() as directory:
        source = directory.source if directory else source
        if not ignore_saved_options:
            source = apply_saved_options(source, fit_path)
        predictions = _predict_rows(fit, level, source)
        write = partial(write_csv, predictions)
        if directory:  # the subsample shows whether any response is missing
            predict = partial(_predict_rows, fit, level, is_by_row="prediction" in predictions)
            write = partial(write_partitions, directory.map(predict, source), predictions)
        if output_path is None:
            write(sys.stdout)
            return
        with stage_outputs(output_path.parent) as staging_directory:
            write(staging_directory / output_path.name)
    typer.echo(f"Wrote {output_path}", err=True)


def _predict_rows(fit: Any, level: float, source: Source, is_by_row: bool = False) -> pd.DataFrame:
    # An isinstance test would import scikit-learn for every kind of fit.
    is_kfc = hasattr(fit, "candidates_")
    return kfc.predict_target(source, fit, level) if is_kfc else _predict_clusters(source, fit, level, is_by_row)


def _predict_clusters(source: Source, fit: Any, level: float, is_by_row: bool) -> pd.DataFrame:
    if isinstance(fit, mz.Selection):
        fit = fit.posterior if fit.posteriors else fit.best
    if not isinstance(fit, mz.Fit | mz.Posterior):
        raise mz.MixzooError("That file holds no fit. Give the fit.nc that mixzoo fit or mixzoo sample wrote.")
    data_kind, blocks, covariates, groups = get_data_kind(fit), fit.blocks, None, None
    if data_kind is not DataKind.SEQUENCES:
        source.reject_options("a fit that has no sequences", *SEQUENCE_OPTIONS)
    if data_kind not in (DataKind.CURVES, DataKind.SEQUENCES):
        source.reject_options("a fit that has no curves", *CURVE_OPTIONS)
    if blocks.unit_column is not None:
        if source.table.has(str(blocks.unit_column)):
            source = source.with_options(unit=str(blocks.unit_column))
        else:
            typer.echo(f"Warning: there is no column {blocks.unit_column!r}, so each row is a unit.", err=True)
    if covariate_names := get_covariate_names(blocks.weight_model):
        source = source.with_options(covariates=source.covariates or list(map(str, covariate_names)))
        covariates = read_covariates(source, blocks.weight_model)
    else:
        source.reject_options("a fit made without covariates", "covariates")
    if isinstance(blocks, BlocksWithGroups):
        source = source.with_options(groups=source.groups or str(blocks.weight_model.group_column))
        groups = read_groups(source, blocks.groups).to_numpy(object)
    else:
        source.reject_options("a fit made without groups", "groups")
    data = read_new_data(source, data_kind, blocks.without_covariates)
    if data_kind is DataKind.REGRESSION and isinstance(fit, mz.Fit):
        return regression.predict_responses(fit, data, covariates, groups, level, is_by_row)
    return fit.to_frame(data, covariates=covariates, groups=groups)
