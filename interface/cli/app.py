"""The commands and their options. Implementations are imported on demand, so that --help is immediate."""

import io
import secrets
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import mixzoo as mz
from mixzoo.cli.interrupts import install_sigint_exit
from mixzoo.cli.messages import report_messages
from mixzoo.cli.options.analysis import INVARIANT_OPTION, AnalysisOptions
from mixzoo.cli.options.run import OUTPUT_GROUP, Force, RunOptions
from mixzoo.cli.options.signatures import ARGUMENTS_KEY, Command, create_option, expand_dataclasses
from mixzoo.cli.options.syntax import parse_cluster_counts
from mixzoo.cli.source import DESIGN_OPTIONS, REGRESSION_OPTIONS, THREE_STEP_OPTIONS, TRAINING_OPTIONS, Source

MODEL_GROUP, KFC_GROUP, SAMPLER_GROUP, PREDICTION_GROUP = "Model", "Prediction by KFC", "Sampler", "Prediction"

ModelNames = Annotated[
    list[str] | None,
    create_option(
        MODEL_GROUP,
        "--model LIST",
        "One of the models listed below, or several to compare. By default mixed, unless options imply another.",
        is_list=True,
    ),
]

# Rich formatting is off, so that brackets in a user's text are never parsed as markup.
app = typer.Typer(
    help="Cluster data with mixture models. Start with: mixzoo demo",
    epilog="Exit codes: 0 success; 1 an error in the data, a file or the fit; 2 an invalid option; 130 interrupted.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


class _ModelCommand(Command):
    """A command whose help ends with the registered families. They are imported only when that help is shown."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        from mixzoo.cli.catalog import describe_models

        with formatter.section("Models"):
            formatter.write_dl(list(describe_models().items()))


def _show_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"mixzoo {mz.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command(cls=Command)
def demo(
    output_path: Annotated[
        Path | None,
        create_option(OUTPUT_GROUP, "--out FILE", "The report. By default mixzoo-demo.html, numbered if that exists."),
    ] = None,
    force: Force = False,
) -> None:
    """Cluster 22 French universities by their grades, and write a report."""
    with report_messages():
        from mixzoo.cli.commands import run_demo

        run_demo(output_path, force)


@app.command(cls=_ModelCommand)
@expand_dataclasses()
def fit(
    context: typer.Context,
    *,
    model_names: ModelNames = None,
    clusters: Annotated[
        str | None,
        create_option(MODEL_GROUP, "--clusters LIST", "Numbers of clusters to compare: 3, 2,4 or 1:6 (the default)."),
    ] = None,
    criterion: Annotated[
        Literal["bic", "icl", "aic", "sabic", "caic", "cv"] | None,
        create_option(MODEL_GROUP, "--criterion", "Lower is better. By default bic, or cv for sparse term counts."),
    ] = None,
    method: Annotated[
        Literal["em", "cem", "sem"], create_option(MODEL_GROUP, "--method", "EM, classification EM or stochastic EM.")
    ] = "em",
    noise: Annotated[
        bool, create_option(MODEL_GROUP, "--noise", "Add a uniform component for outliers; its rows get cluster -1.")
    ] = False,
    source: Source,
    analysis_options: AnalysisOptions,
    target: Annotated[
        str | None, create_option(KFC_GROUP, "--target COLUMN", "Predict this column from the others.")
    ] = None,
    task: Annotated[
        Literal["regression", "classification"] | None,
        create_option(KFC_GROUP, "--task", "By default, classification if the target is text or has two values."),
    ] = None,
    run_options: RunOptions,
) -> None:
    """Fit mixtures to a file and select the best.

    Writes selection.csv, clusters.csv, parameters.csv, fit.nc and report.html.

    \b
    Examples:
      mixzoo fit penguins.csv --family year=categorical
      mixzoo fit faithful.xlsx --model gaussian --covariance all
      mixzoo fit grades.csv --model dso --levels C,B,A,A+ --id university
      mixzoo fit survey.csv --model categorical --weights w --psu school --outcomes income --tables xlsx
      mixzoo fit game.csv --ranks --columns ch.Xbox:ch.PC --covariates age
      mixzoo fit ballots.soi --model isr --omitted last
      mixzoo fit growth.csv --id id --time t --columns height_cm
      mixzoo fit visits.csv --formula 'score ~ age' --unit patient --random '1 + age'
      mixzoo fit concrete.csv --target compressive_strength
    """
    cluster_counts = parse_cluster_counts("1:6" if clusters is None else clusters)
    lowercase_names = {name.lower() for name in model_names or []}
    is_supervised = target is not None or task is not None or "kfc" in lowercase_names
    has_mixture_options = bool(lowercase_names - {"kfc"}) or (criterion or "bic", method) != ("bic", "em") or noise
    if is_supervised and (target is None or has_mixture_options):
        raise typer.BadParameter("KFC needs --target, and takes no other --model, --criterion, --method or --noise.")
    if is_supervised:
        analysis_options.reject_all("KFC")
    analysis_options.validate(source, cluster_counts)
    with report_messages():
        from mixzoo.cli.catalog import select_family_classes
        from mixzoo.cli.commands import run_fit, run_kfc

        run_options, shell_command = _resolve_seed(context, run_options)
        if target is not None:
            run_kfc(source, target, task, None if clusters is None else cluster_counts, run_options, shell_command)
        else:
            family_classes = select_family_classes(model_names or [], source)
            select_options = {"criterion": criterion, "method": method}
            is_model_implied = not model_names and source.formula is None
            run_fit(
                source,
                family_classes,
                cluster_counts,
                select_options,
                run_options,
                shell_command,
                is_model_implied,
                noise,
                analysis_options,
            )


@app.command(cls=_ModelCommand)
@expand_dataclasses(exclude=(*DESIGN_OPTIONS, *THREE_STEP_OPTIONS, *REGRESSION_OPTIONS))
def sample(
    context: typer.Context,
    *,
    model_names: ModelNames = None,
    clusters: Annotated[
        str,
        create_option(
            MODEL_GROUP, "--clusters LIST", "One number is sampled; several, as in 2,4, are compared by LOO."
        ),
    ] = "1:4",
    concentration: Annotated[
        float,
        create_option(
            MODEL_GROUP, "--concentration X", "Of the prior on the weights; 0.01 empties redundant clusters."
        ),
    ] = 1.0,
    draws: Annotated[int, create_option(SAMPLER_GROUP, "--draws N", "Draws kept from each chain.", min=4)] = 1000,
    tune: Annotated[int, create_option(SAMPLER_GROUP, "--tune N", "Warm-up iterations to discard.", min=0)] = 300,
    chains: Annotated[int, create_option(SAMPLER_GROUP, "--chains N", "Independent chains.", min=1, max=256)] = 4,
    thin: Annotated[
        int | None,
        create_option(SAMPLER_GROUP, "--thin N", "Gibbs iterations per draw. By default, until chains mix.", min=1),
    ] = None,
    engine: Annotated[
        Literal["gibbs", "pymc"], create_option(SAMPLER_GROUP, "--engine", "Gibbs sampling, or NUTS.")
    ] = "gibbs",
    invariant: Annotated[list[str] | None, INVARIANT_OPTION] = None,
    source: Source,
    run_options: RunOptions,
) -> None:
    """Sample the posterior of a Bayesian mixture.

    Writes clusters.csv, parameters.csv, fit.nc, arviz.nc and report.html, and selection.csv if there are several
    candidates. fit.nc and arviz.nc contain the observed data.

    \b
    Examples:
      mixzoo sample faithful.csv --model gaussian --clusters 2
      mixzoo sample grades.csv --levels C,B,A,A+ --id university --clusters 1:4
    """
    cluster_counts = parse_cluster_counts(clusters)
    if not 0 < concentration < float("inf"):
        raise typer.BadParameter("give a positive number, such as 1 or 0.01.", param_hint="--concentration")
    if invariant and source.groups is None:
        raise typer.BadParameter("it needs --groups.", param_hint="--invariant")
    sample_options = {
        "engine": engine,
        "draws": draws,
        "tune": tune,
        "chains": chains,
        "thin": thin,
        "concentration": concentration,
    }
    with report_messages():
        from mixzoo.cli.catalog import select_family_classes
        from mixzoo.cli.commands import run_sample

        family_classes = select_family_classes(model_names or [], source)
        run_options, shell_command = _resolve_seed(context, run_options)
        run_sample(source, family_classes, cluster_counts, sample_options, invariant or [], run_options, shell_command)


@app.command(cls=Command)
@expand_dataclasses(exclude=TRAINING_OPTIONS)
def predict(
    fit_path: Annotated[Path, typer.Argument(metavar="FIT", help="A fit.nc that mixzoo fit or mixzoo sample wrote.")],
    *,
    output_path: Annotated[
        Path | None,
        create_option(PREDICTION_GROUP, "--out FILE", "The CSV file. By default, standard output."),
    ] = None,
    force: Annotated[bool, create_option(PREDICTION_GROUP, "--force", "Replace that file if it exists.")] = False,
    level: Annotated[
        float, create_option(PREDICTION_GROUP, "--level P", "The coverage of prediction intervals.")
    ] = 0.9,
    ignore_saved_options: Annotated[
        bool, create_option(PREDICTION_GROUP, "--afresh", "Ignore the read options saved with the fit.")
    ] = False,
    source: Source,
) -> None:
    """Assign new rows to the clusters of a saved fit, or predict a response or a KFC model's target.

    The fit stores its --id, --missing, --covariates, --groups and the layout of its data, so give only what differs.
    The results for a directory can also be written to a file that ends in .parquet.

    \b
    Example:
      mixzoo predict results/fit.nc new.csv
    """
    if not 0 < level < 1:
        raise typer.BadParameter("give a number between 0 and 1, such as 0.95.", param_hint="--level")
    with report_messages():
        from mixzoo.cli.prediction import run_predict

        run_predict(fit_path, source, level, output_path, force, ignore_saved_options)


def main() -> None:
    """Run the command line."""
    install_sigint_exit()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output is UTF-8, like the output files. A terminal keeps its encoding.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    app(prog_name="mixzoo")


def _resolve_seed(context: typer.Context, run_options: RunOptions) -> tuple[RunOptions, str]:
    """`run_options` with a random seed if none was given, and the shell command that reproduces the run."""
    arguments = list(context.meta[ARGUMENTS_KEY])
    if run_options.seed is None:
        run_options = replace(run_options, seed=secrets.randbelow(10**6))
        options_end = arguments.index("--") if "--" in arguments else len(arguments)
        arguments[options_end:options_end] = ["--seed", str(run_options.seed)]
    return run_options, shlex.join(["mixzoo", str(context.info_name), *arguments])
