"""An input file and its options. Each field is an option of the commands that read data."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import typer

from mixzoo.cli.options.signatures import Repeated, create_option

if TYPE_CHECKING:
    from mixzoo.datasets import Table

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": "whitespace"}
RANKING_OPTIONS = ("ranks", "orderings", "rankings", "items", "omitted", "ties", "clean_ballots")
FAMILY_OPTIONS = (
    "families",
    "covariances",
    "df",
    "exposure",
    "trials",
    "components",
    "factors",
    "loadings",
    "types",
    "nodes",
    "submodels",
    "thresholds",
    "dimensions",
    "max_steps",
    "precision_trend",
)
SEQUENCE_OPTIONS = ("state", "timing", "step", "end")
CURVE_OPTIONS = ("time", "wide", "bases")
REGRESSION_OPTIONS = ("formula", "distribution", "shared", "penalty", "unit", "random", "separate_variances")
DESIGN_OPTIONS = ("strata", "psu")
THREE_STEP_OPTIONS = ("outcomes", "predictors")
# The options whose columns describe the rows, and are not clustered.
AUXILIARY_OPTIONS = ("covariates", "groups", *DESIGN_OPTIONS, *THREE_STEP_OPTIONS)
# The options that are fixed at fit time, which `predict` does not offer.
TRAINING_OPTIONS = (
    *("weights", "sampling_weights", "levels", "items", "bases"),
    *FAMILY_OPTIONS,
    *REGRESSION_OPTIONS,
    *DESIGN_OPTIONS,
    *THREE_STEP_OPTIONS,
)

# The groups of options in the help.
COLUMNS, TABLES, RANKINGS, CURVES, FILE = "Columns", "Tables", "Rankings", "Curves and HDDC", "File format"
REGRESSION = "Regression and growth"
SEQUENCES = "State sequences, with --time and --id or with --wide"
GROUPS, THREE_STEP = "Groups", "Three-step analysis, which leaves the clusters unchanged"


@dataclass(frozen=True)
class Source:
    """The options that describe the data. Each reader uses those that suit its kind of data."""

    path: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            help="CSV, TSV, Excel, ODS, Parquet, SPSS, Stata, SAS or PrefLib, by its suffix; or a Parquet directory.",
        ),
    ]
    id_column: Annotated[str | None, create_option(COLUMNS, "--id COLUMN", "The column of row labels.")] = None
    columns: Annotated[
        Repeated,
        create_option(COLUMNS, "--columns LIST", "Columns to cluster on: q1,q2 or A1:O5. By default, all others."),
    ] = ()
    missing: Annotated[
        Repeated,
        create_option(
            COLUMNS, "--missing CODES", "Missing-value codes, such as 99,-9. NA is always missing.", is_list=True
        ),
    ] = ()
    weights: Annotated[
        str | None,
        create_option(
            COLUMNS, "--weights COLUMN", "Row weights. Integer weights are frequencies; others are sampling weights."
        ),
    ] = None
    sampling_weights: Annotated[
        bool,
        create_option(
            COLUMNS,
            "--sampling-weights",
            "Read the weights as sampling weights even if they are integers. Follow it with COLUMN, or use --weights.",
        ),
    ] = False
    strata: Annotated[str | None, create_option(COLUMNS, "--strata COLUMN", "The strata of a survey.")] = None
    psu: Annotated[
        str | None, create_option(COLUMNS, "--psu COLUMN", "The primary sampling units of a survey, such as schools.")
    ] = None
    covariates: Annotated[
        Repeated,
        create_option(COLUMNS, "--covariates COLUMNS", "Columns that predict a row's cluster, and are not clustered."),
    ] = ()
    groups: Annotated[
        str | None,
        create_option(GROUPS, "--groups COLUMN", "Known groups, such as countries, each with its own mixing weights."),
    ] = None
    outcomes: Annotated[
        Repeated,
        create_option(
            THREE_STEP,
            "--outcomes COLUMNS[=TYPE]",
            "Distal outcomes. TYPE is continuous, binary, categorical or count; by default inferred. Repeatable.",
        ),
    ] = ()
    predictors: Annotated[
        Repeated, create_option(THREE_STEP, "--predictors COLUMNS", "Covariates to regress the clusters on.")
    ] = ()

    levels: Annotated[
        Repeated,
        create_option(
            TABLES,
            "--levels [COLUMNS=]LIST",
            "Levels, lowest first: C,B,A,A+ or 1:5. Repeat as pain=0:10 for columns that differ.",
        ),
    ] = ()
    families: Annotated[
        Repeated,
        create_option(TABLES, "--family COLUMNS=NAME", "In a mixed model, the family of these columns. Repeatable."),
    ] = ()
    covariances: Annotated[
        Repeated,
        create_option(
            TABLES,
            "--covariance LIST",
            "Covariance models to compare: mclust's names such as VVV,EEE; full, diag, tied, spherical; or all.",
            is_list=True,
        ),
    ] = ()
    max_steps: Annotated[
        Repeated,
        create_option(TABLES, "--max-steps LIST", "Limits on DSO's comparisons, such as 1,2,none.", is_list=True),
    ] = ()
    precision_trend: Annotated[
        Repeated,
        create_option(TABLES, "--precision-trend LIST", "For DSO and ISR: yes, or no,yes to compare.", is_list=True),
    ] = ()
    df: Annotated[
        Repeated,
        create_option(
            TABLES,
            "--df LIST",
            "Degrees of freedom of student-t: a number, cluster to estimate one for each, or shared (the default).",
            is_list=True,
        ),
    ] = ()
    factors: Annotated[
        Repeated, create_option(TABLES, "--factors LIST", "For latent-trait, the numbers of factors.", is_list=True)
    ] = ()
    loadings: Annotated[
        Repeated, create_option(TABLES, "--loadings LIST", "For latent-trait: cluster or shared.", is_list=True)
    ] = ()
    types: Annotated[
        Repeated,
        create_option(TABLES, "--types [COLUMNS=]TYPE", "For latent-trait: continuous, binary, ordinal or count."),
    ] = ()
    nodes: Annotated[
        int | None, create_option(TABLES, "--nodes N", "For latent-trait, the quadrature nodes per factor.", min=9)
    ] = None
    exposure: Annotated[str | None, create_option(TABLES, "--exposure COLUMN", "The exposure of a count.")] = None
    trials: Annotated[str | None, create_option(TABLES, "--trials N|COLUMN", "The number of binomial trials.")] = None

    formula: Annotated[
        str | None,
        create_option(REGRESSION, "--formula TEXT", "A regression in each cluster, such as 'y ~ x + offset(log(t))'."),
    ] = None
    distribution: Annotated[
        str | None,
        create_option(
            REGRESSION,
            "--distribution NAME",
            "Of the response: gaussian (the default), student-t, gamma, poisson, negative-binomial, binomial,"
            " multinomial, ordinal or ranking.",
        ),
    ] = None
    shared: Annotated[
        str | None,
        create_option(REGRESSION, "--shared TERMS", "Further terms whose coefficients are equal in all clusters."),
    ] = None
    penalty: Annotated[
        float | None, create_option(REGRESSION, "--penalty X", "A ridge penalty on the standardized slopes.", min=0)
    ] = None
    unit: Annotated[
        str | None,
        create_option(REGRESSION, "--unit COLUMN", "Repeated measures: the rows of one unit share one cluster."),
    ] = None
    random: Annotated[
        str | None,
        create_option(REGRESSION, "--random TERMS", "With --unit, the terms with random effects, such as '1 + t'."),
    ] = None
    separate_variances: Annotated[
        bool,
        create_option(REGRESSION, "--separate-variances", "With --random, each cluster has its own variances."),
    ] = False

    ranks: Annotated[
        bool, create_option(RANKINGS, "--ranks", "Each column is an item; cells are positions from 1.")
    ] = False
    orderings: Annotated[bool, create_option(RANKINGS, "--orderings", "The cells of a row name items, best first.")] = (
        False
    )
    rankings: Annotated[
        Repeated,
        create_option(RANKINGS, "--ranking NAME=COLUMNS", "One of several rankings in a row. Repeat it for each."),
    ] = ()
    items: Annotated[
        Repeated,
        create_option(
            RANKINGS, "--items [NAME=]LIST", "With --orderings, all the items. By default, those that occur."
        ),
    ] = ()
    omitted: Annotated[
        Literal["last", "unknown"] | None,
        create_option(RANKINGS, "--omitted", "Items that an ordering omits are ranked last, or have unknown ranks."),
    ] = None
    ties: Annotated[
        Literal["min", "average", "dense"] | None,
        create_option(
            RANKINGS, "--ties", "Tied ranks are 1,1,3 or 1.5,1.5,3 or 1,1,2. By default, min or average is inferred."
        ),
    ] = None
    clean_ballots: Annotated[
        bool,
        create_option(RANKINGS, "--clean-ballots", "With --orderings, drop repeated items and skipped positions."),
    ] = False

    time: Annotated[
        str | None,
        create_option(CURVES, "--time COLUMN", "Curves with a row per point: its time. --id names its curve."),
    ] = None
    wide: Annotated[
        bool, create_option(CURVES, "--wide", "Curves with a row each: the column names are the times.")
    ] = False
    bases: Annotated[
        Repeated,
        create_option(CURVES, "--basis LIST", "bspline:20 or fourier:15. By default, from the data.", is_list=True),
    ] = ()
    components: Annotated[
        Repeated,
        create_option(CURVES, "--components LIST", "The numbers of principal scores to cluster on.", is_list=True),
    ] = ()
    submodels: Annotated[
        Repeated, create_option(CURVES, "--submodel LIST", "Names such as AkjBkQkDk,ABQkD; or all.", is_list=True)
    ] = ()
    thresholds: Annotated[
        Repeated,
        create_option(CURVES, "--threshold LIST", "Thresholds of Cattell's rule, such as 0.05,0.2.", is_list=True),
    ] = ()
    dimensions: Annotated[
        Repeated,
        create_option(CURVES, "--dimension LIST", "Each cluster's dimension: cattell, bic or a number.", is_list=True),
    ] = ()

    state: Annotated[str | None, create_option(SEQUENCES, "--state COLUMN", "With --time, the column of states.")] = (
        None
    )
    timing: Annotated[
        Literal["discrete", "spells", "continuous", "panel"] | None,
        create_option(
            SEQUENCES,
            "--timing",
            "A state lasts until the next time (spells, continuous), or is unknown in between (discrete, panel).",
        ),
    ] = None
    step: Annotated[float | None, create_option(SEQUENCES, "--step X", "A step of discrete time. By default, 1.")] = (
        None
    )
    end: Annotated[str | None, create_option(SEQUENCES, "--end TIME|COLUMN", "When observation stops.")] = None

    sheet: Annotated[str | None, create_option(FILE, "--sheet NAME", "The sheet, in a workbook that has several.")] = (
        None
    )
    separator: Annotated[
        str | None,
        create_option(
            FILE, "--separator CHAR", "One character, tab, space or whitespace. By default, among , ; | and tab."
        ),
    ] = None
    decimal: Annotated[
        Literal[".", ","] | None,
        create_option(FILE, "--decimal", "The decimal mark. By default, inferred from the values."),
    ] = None
    encoding: Annotated[str, create_option(FILE, "--encoding NAME", "The encoding, such as cp1252 or utf-16.")] = (
        "utf-8"
    )
    header_line: Annotated[
        int | None,
        create_option(FILE, "--header-line N", "The line of the column names, if it is not detected.", min=1),
    ] = None
    header_rows: Annotated[
        int | None, create_option(FILE, "--header-rows N", "The number of header rows, such as 3 for Qualtrics.", min=0)
    ] = None
    no_header: Annotated[
        bool, create_option(FILE, "--no-header", "The first line is data. The columns are column1, column2 and so on.")
    ] = False
    scheduler: Annotated[
        str | None,
        create_option(
            FILE, "--scheduler ADDRESS", "The Dask scheduler that processes a directory. By default, local threads do."
        ),
    ] = None

    def __post_init__(self) -> None:
        if not self.path.is_dir():
            self.reject_options("one file, but to a directory of Parquet files", "scheduler")
        if self.no_header:
            self.reject_options("a file with --no-header", "header_rows")
        if self.sampling_weights and self.weights is None:
            message = "name the column of weights, as in --sampling-weights COLUMN."
            raise typer.BadParameter(message, param_hint="--sampling-weights")

    @property
    def is_preflib(self) -> bool:
        return re.fullmatch(r"(?i)\.[st]o[ci]", self.path.suffix) is not None

    @cached_property
    def table(self) -> Table:
        """Every column of the file, read once, with rows labelled by line."""
        from mixzoo.cli.readers.row_checks import check_first_row, check_last_row
        from mixzoo.datasets.readers.files import has_header_rows, load_table
        from mixzoo.datasets.readers.header import check_extra_header_rows

        self.reject_options("this command or model, which needs all the rows in memory", "scheduler")
        separator = self.separator and _SEPARATOR_NAMES.get(self.separator.lower(), self.separator)
        header_rows = 0 if self.no_header else self.header_rows
        table = load_table(self.path, self.sheet, separator, self.encoding, self.header_line, header_rows)
        if has_header_rows(self.path):
            if header_rows is None:
                check_extra_header_rows(table, self.missing)
                check_first_row(table, self.missing)
            check_last_row(table)
        return table

    @property
    def auxiliary_columns(self) -> list[str]:
        """The values of `AUXILIARY_OPTIONS`: names, lists and ranges of columns."""
        names = [name for name in (self.groups, self.strata, self.psu) if name is not None]
        return [*names, *self.covariates, *self.predictors, *(columns for columns, _ in self.parse_outcomes())]

    def parse_outcomes(self) -> list[tuple[str, str | None]]:
        """The columns and any declared type in each value of --outcomes. A column name may itself contain =."""
        if not self.outcomes:
            return []
        from mixzoo.inference.three_step.variables import OUTCOME_TYPES

        outcomes: list[tuple[str, str | None]] = []
        for value in self.outcomes:
            columns, equals, outcome_type = value.rpartition("=")
            if not equals or self.table.has(value):
                outcomes.append((value, None))
            elif (outcome_type := outcome_type.strip().lower()) in OUTCOME_TYPES:
                outcomes.append((columns, outcome_type))
            else:
                message = f"{outcome_type!r} is not one of {', '.join(OUTCOME_TYPES)}."
                raise typer.BadParameter(message, param_hint="--outcomes")
        return outcomes

    def with_options(self, **options: Any) -> Source:
        """A copy with other column `options` that reuses the cached `table`."""
        source = replace(self, **options)
        if "table" in vars(self):
            vars(source)["table"] = self.table
        return source

    def reject_options(self, subject: str, *fields: str) -> None:
        """Raise a usage error if one of `fields` is set, since it would have no effect on `subject`."""
        for name in fields:
            if getattr(self, name):
                raise typer.BadParameter(f"it does not apply to {subject}. Leave it out.", param_hint=get_flag(name))


def get_flag(field: str) -> str:
    """The option, such as --id, that sets a field of `Source`."""
    return str(get_args(Source.__annotations__[field])[1].default)
