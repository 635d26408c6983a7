"""The commands that fit a model. `shell_command` reproduces the run, and is shown in the report."""

import itertools
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import typer

import mixzoo as mz
from mixzoo.cli import kfc
from mixzoo.cli.analysis import Analysis
from mixzoo.cli.directory import open_directory, write_partitions
from mixzoo.cli.interrupts import raise_on_sigint
from mixzoo.cli.messages import format_message
from mixzoo.cli.options.analysis import TABLE_FILES, AnalysisOptions
from mixzoo.cli.options.joined_columns import join_columns
from mixzoo.cli.options.run import RunOptions
from mixzoo.cli.outputs import check_output_paths, stage_outputs, write_csv
from mixzoo.cli.readers.auxiliary import read_groups, read_invariant, read_three_step_arguments, read_weight_arguments
from mixzoo.cli.readers.base import TrainingData
from mixzoo.cli.readers.covariates import read_covariates
from mixzoo.cli.readers.dispatch import read_training_data
from mixzoo.cli.saved_options import save_source_options
from mixzoo.cli.source import FAMILY_OPTIONS, Source
from mixzoo.datasets.tables.interchange import is_partitioned
from mixzoo.inference.fitter import Fitter
from mixzoo.inference.inputs import Inputs
from mixzoo.inference.partitioned.source import TABLE_KINDS, read_inputs
from mixzoo.inference.results import CRITERIA
from mixzoo.inference.selection.automatic import read_alternatives
from mixzoo.inference.selection.candidates import list_candidates
from mixzoo.inference.selection.compare import compare_candidates, get_default_criterion
from mixzoo.inference.summary import Summary
from mixzoo.models.families.defaults import select_curve_family
from mixzoo.reporting.parameters import tabulate_fit_parameters, tabulate_posterior_parameters

SELECTION_FILE, CLUSTERS_FILE, PARAMETERS_FILE = "selection.csv", "clusters.csv", "parameters.csv"
PARTITIONED_CLUSTERS_FILE = "clusters.parquet"
FIT_FILE, ARVIZ_FILE, REPORT_FILE = "fit.nc", "arviz.nc", "report.html"
SCREENED_NOTE = "only screened: after a short search, its likelihood may be too low"


def run_demo(output_path: Path | None, force: bool) -> None:
    if output_path is None:
        paths = (
            Path(f"mixzoo-demo-{number}.html" if number > 1 else "mixzoo-demo.html") for number in itertools.count(1)
        )
        output_path = next(path for path in paths if force or not path.exists())
    check_output_paths([output_path], [], force)
    grades = mz.datasets.load_aeres()
    typer.echo("In 2011 the agency AERES graded 22 French universities on four criteria, from C to A+.")
    typer.echo("Comparing mixtures of 1 to 6 clusters.\n")
    selection = mz.select(mz.DSO(), grades, n_clusters=range(1, 7), random_state=0)
    typer.echo(f"{format_message(selection.summary())}\n")
    for cluster, members in selection.best.to_frame().groupby("cluster"):
        typer.echo(f"Cluster {cluster}: {', '.join(members.index)}")
    typer.echo("\nTo fit a file of your own:")
    typer.echo("  mixzoo fit grades.csv --model dso --levels C,B,A,A+ --id university")
    with stage_outputs(output_path.parent) as staging_directory:
        mz.report(selection, staging_directory / output_path.name, title="French universities, by their AERES grades")
    typer.echo(f"\nOpen the report in a browser: {output_path.absolute()}")


def run_fit(
    source: Source,
    family_classes: Sequence[type[mz.Family]],
    cluster_counts: list[int],
    select_options: Mapping[str, Any],
    run_options: RunOptions,
    shell_command: str,
    is_model_implied: bool,
    noise: bool,
    analysis_options: AnalysisOptions,
) -> None:
    """Compare the candidates, passing `select_options` to `mz.select`. Inferred or implied ones get alternatives."""
    is_directory = source.path.is_dir() and all(cls.data_kind in TABLE_KINDS for cls in family_classes)
    clusters_file = PARTITIONED_CLUSTERS_FILE if is_directory else CLUSTERS_FILE
    _check_outputs(source, run_options, SELECTION_FILE, clusters_file, PARAMETERS_FILE, *analysis_options.table_files)
    with open_directory(source, source.unit) if is_directory else nullcontext() as directory:
        source = directory.source if directory else source
        training_data = read_training_data(source, family_classes, cluster_counts, select_options["criterion"] == "loo")
        data, arguments = training_data.data, read_weight_arguments(source, training_data.weights)
        arguments |= _read_weight_model_arguments(source, analysis_options.invariant)
        three_step_arguments = read_three_step_arguments(source)
        _announce_fit(run_options)
        candidates, declared_keys = training_data.candidates, training_data.declared_keys
        if isinstance(data, mz.Curves) and is_model_implied and select_options["criterion"] != "loo":
            candidates = _replace_default_curve_families(source, training_data)
        if analysis_options.join:
            candidates = [join_columns(family, data, analysis_options.join, source.table) for family in candidates]
        if directory:
            data, arguments = directory.read_arguments(data, arguments)
        if declared_keys is None and is_model_implied and len(candidates) == 1:
            declared_keys = ()
        mixtures = [mz.Mixture(family, noise=noise) for family in candidates]
        with raise_on_sigint():
            options = {**select_options, **run_options.fit_arguments}
            selection = _select_mixture(mixtures, declared_keys, cluster_counts, data, arguments, options)
        analysis = Analysis(selection, analysis_options, run_options)
        analysis.run(data, arguments, three_step_arguments)
        best = analysis.selection.best
        outputs = {
            SELECTION_FILE: _format_selection_table(selection),
            clusters_file: best.to_frame(),
            PARAMETERS_FILE: tabulate_fit_parameters(best),
            **dict.fromkeys(analysis_options.table_files, analysis.results),
        }
        _write_outputs(source, run_options, outputs, best, analysis.results, code=shell_command)
    if analysis.exit_code:
        raise typer.Exit(analysis.exit_code)


def _replace_default_curve_families(source: Source, training_data: TrainingData) -> list[Any]:
    candidates, data, weights, _ = training_data
    if any(getattr(source, name) for name in FAMILY_OPTIONS):
        return candidates
    default = select_curve_family(data, Inputs.read(data, **read_weight_arguments(source, weights)).row_weights.values)
    return [replace(default, basis=family.basis) for family in candidates]


def _select_mixture(
    mixtures: list[mz.Mixture],
    declared_keys: Collection[Hashable] | None,
    cluster_counts: list[int],
    data: Any,
    arguments: Mapping[str, Any],
    options: dict[str, Any],
) -> mz.Selection:
    """`mz.select`. Unless `declared_keys` is None, the other blocks of `mixtures` get their alternatives."""
    if declared_keys is None or options["criterion"] not in (None, *CRITERIA):
        mixtures = [replace(mixture, n_clusters=count) for mixture in mixtures for count in cluster_counts]
        return mz.select(mixtures, data, **arguments, **options)
    criterion = options.pop("criterion")
    fitter = Fitter.from_options(**options)
    inputs, partitions = read_inputs(data, mixtures, fitter, **arguments)
    datasets = read_alternatives(mixtures, inputs, cluster_counts, declared_keys)
    candidates, criterion = (
        list_candidates(datasets, cluster_counts),
        criterion or get_default_criterion(datasets, partitions),
    )
    return compare_candidates(candidates, datasets, inputs, fitter, criterion, {}, source=partitions)


def run_kfc(
    source: Source,
    target: str,
    task: str | None,
    cluster_counts: list[int] | None,
    run_options: RunOptions,
    shell_command: str,
) -> None:
    _check_outputs(source, run_options, SELECTION_FILE, CLUSTERS_FILE)
    estimator_class, inputs, y, weights = kfc.read_training_data(source, target, task)
    _announce_fit(run_options)
    estimator = estimator_class(n_clusters=cluster_counts, **run_options.fit_arguments).fit(inputs, y, weights)
    typer.echo(format_message(estimator.summary()))
    outputs = {SELECTION_FILE: estimator.candidates_, CLUSTERS_FILE: estimator.predict_clusters(inputs)}
    report_options = {"code": shell_command, "data": inputs, "y": y, "title": f"Predicting {target}"}
    _write_outputs(source, run_options, outputs, estimator, estimator, **report_options)
    typer.echo(f"{FIT_FILE} holds training values of {target}: share it only as you would the data.", err=True)


def run_sample(
    source: Source,
    family_classes: Sequence[type[mz.Family]],
    cluster_counts: list[int],
    sample_options: dict[str, Any],
    invariant: Sequence[str],
    run_options: RunOptions,
    shell_command: str,
) -> None:
    """Sample one candidate, or compare several by LOO, passing `sample_options` to `mz.sample`."""
    _check_outputs(source, run_options, CLUSTERS_FILE, PARAMETERS_FILE, ARVIZ_FILE)
    candidates, data, weights, _ = read_training_data(source, family_classes, cluster_counts, is_bayesian=True)
    is_comparison = len(candidates) > 1 or len(cluster_counts) > 1
    if is_comparison:
        _check_outputs(source, run_options, SELECTION_FILE)
    arguments = read_weight_arguments(source, weights) | _read_weight_model_arguments(source, invariant)
    arguments |= run_options.fit_arguments
    _announce_fit(run_options)
    outputs: dict[str, Any] = {}
    result: Any
    if is_comparison:
        result = mz.select(candidates, data, cluster_counts, criterion="loo", sampling=sample_options, **arguments)
        posterior = result.posterior
        trace = posterior.to_arviz()
        outputs[SELECTION_FILE] = _format_selection_table(result)
        # The summary ends with the maximum-likelihood fit, which the posterior replaces.
        typer.echo(f"{format_message(Summary(*result.summary().sections[:-1]))}\n")
    else:
        trace = mz.sample(mz.Mixture(candidates[0], cluster_counts[0]), data, **sample_options, **arguments)
        result = posterior = mz.Posterior(trace)
    typer.echo(format_message(posterior.summary()))
    outputs |= {
        CLUSTERS_FILE: posterior.to_frame(),
        PARAMETERS_FILE: tabulate_posterior_parameters(posterior),
        ARVIZ_FILE: trace,
    }
    _write_outputs(source, run_options, outputs, posterior, result, code=shell_command)
    typer.echo(f"{FIT_FILE} and {ARVIZ_FILE} hold the observed data: share them only as you would the data.", err=True)


def _read_weight_model_arguments(source: Source, invariant: Sequence[str]) -> dict[str, Any]:
    return {
        "covariates": read_covariates(source) if source.covariates else None,
        "groups": None if source.groups is None else read_groups(source),
        "invariant": read_invariant(source, invariant),
    }


def _announce_fit(run_options: RunOptions) -> None:
    typer.echo(f"Fitting with --seed {run_options.seed} ...", err=True)


def _format_selection_table(selection: mz.Selection) -> pd.DataFrame:
    table = selection.table
    table["note"] = table["note"].map(format_message, na_action="ignore")
    if "screened" in table:
        table.loc[table["screened"], "note"] = (SCREENED_NOTE + "; " + table["note"]).str.removesuffix("; ")
    return table


def _check_outputs(source: Source, run_options: RunOptions, *file_names: str) -> None:
    """Check that `file_names`, the fit and the report can be written."""
    names = [*file_names, FIT_FILE] if run_options.no_report else [*file_names, FIT_FILE, REPORT_FILE]
    check_output_paths([run_options.output_directory / name for name in names], [source.path], run_options.force)


def _write_outputs(
    source: Source, run_options: RunOptions, outputs: Mapping[str, Any], model: Any, result: Any, **report_options: Any
) -> None:
    """Write `outputs` (file name -> table, results or trace), `model` and the report on `result`, atomically."""
    directory = run_options.output_directory
    with stage_outputs(directory) as staging_directory:
        for name, content in outputs.items():
            if isinstance(content, pd.DataFrame):
                write_csv(content, staging_directory / name)
            elif is_partitioned(content):
                write_partitions(content.to_delayed(), model.subsample_fit.to_frame(), staging_directory / name)
            elif isinstance(content, list):
                mz.export_tables(content, staging_directory / name)
            else:
                content.to_netcdf(str(staging_directory / name), engine="h5netcdf")
        model.save(staging_directory / FIT_FILE)
        save_source_options(source, staging_directory / FIT_FILE)
        if not run_options.no_report:
            typer.echo("\nRendering the report ...", err=True)
            report_options.setdefault("title", f"Clusters in {source.path.name}")
            mz.report(result, staging_directory / REPORT_FILE, **report_options)
        written_names = sorted(path.name for path in staging_directory.iterdir())
    typer.echo(f"Wrote {', '.join(written_names)} in {directory}", err=True)
    optional_names = [SELECTION_FILE, CLUSTERS_FILE, PARTITIONED_CLUSTERS_FILE, PARAMETERS_FILE, ARVIZ_FILE]
    optional_names += [REPORT_FILE, *TABLE_FILES.values()]
    if stale_names := [name for name in optional_names if name not in written_names and (directory / name).exists()]:
        typer.echo(f"Warning: {directory} also holds {', '.join(stale_names)}, not from this run.", err=True)
