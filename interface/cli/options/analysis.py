"""The options of `fit` for the analyses that follow the selection."""

from dataclasses import dataclass
from typing import Annotated, Literal

import typer

from mixzoo.cli.options.signatures import Repeated, create_option
from mixzoo.cli.source import GROUPS, TABLES, THREE_STEP, Source

RESULTS = "Results"
TABLE_FILES = {"xlsx": "tables.xlsx", "tex": "tables.tex"}

INVARIANT_OPTION = create_option(
    GROUPS, "--invariant COLUMNS", "The columns whose parameters the groups share: all (the default) or none."
)


@dataclass(frozen=True)
class AnalysisOptions:
    join: Annotated[
        Repeated, create_option(TABLES, "--join COLUMNS", "Categorical columns that are dependent within a cluster.")
    ] = ()
    invariant: Annotated[Repeated, INVARIANT_OPTION] = ()
    test_invariance: Annotated[
        bool, create_option(GROUPS, "--test-invariance", "Test whether the groups share the parameters.")
    ] = False
    three_step: Annotated[
        Literal["bch", "ml", "two-step"] | None,
        create_option(THREE_STEP, "--three-step", "The estimator. By default, bch."),
    ] = None
    standard_errors: Annotated[
        Literal["observed", "empirical", "sandwich", "none"] | None,
        create_option(RESULTS, "--standard-errors", "By default observed, or sandwich for a survey design."),
    ] = None
    lr_replicates: Annotated[
        int | None,
        create_option(
            RESULTS, "--lr-replicates N", "Test each number of clusters by N bootstrap replicates, such as 99.", min=1
        ),
    ] = None
    order: Annotated[
        Repeated,
        create_option(RESULTS, "--order LIST", "The clusters' numbers in a new order, such as 2,0,1.", is_list=True),
    ] = ()
    names: Annotated[
        Repeated, create_option(RESULTS, "--names LIST", "A name for each cluster, after any --order.", is_list=True)
    ] = ()
    reference: Annotated[
        str | None,
        create_option(RESULTS, "--reference CLUSTER", "The name or number that odds ratios are against."),
    ] = None
    tables: Annotated[
        Repeated,
        create_option(RESULTS, "--tables LIST", "Write tables.xlsx or tables.tex: xlsx, tex or both.", is_list=True),
    ] = ()

    @property
    def table_files(self) -> list[str]:
        return list(dict.fromkeys(TABLE_FILES[name.lower()] for name in self.tables))

    def reject_all(self, subject: str) -> None:
        """Raise a usage error if an option is set, since it would have no effect on `subject`."""
        for name, value in vars(self).items():
            if value:
                flag = "--" + name.replace("_", "-")
                raise typer.BadParameter(f"it does not apply to {subject}. Leave it out.", param_hint=flag)

    def validate(self, source: Source, cluster_counts: list[int]) -> None:
        """Raise a usage error before the fit for options that could not be applied after it."""
        for flag, value in ("--invariant", self.invariant), ("--test-invariance", self.test_invariance):
            if value and source.groups is None:
                raise typer.BadParameter("it needs --groups.", param_hint=flag)
        if self.lr_replicates and len(cluster_counts) < 2:
            raise typer.BadParameter("it needs several --clusters, such as 1:4.", param_hint="--lr-replicates")
        if self.three_step and not (source.outcomes or source.predictors):
            raise typer.BadParameter("it needs --outcomes or --predictors.", param_hint="--three-step")
        if unknown := [name for name in self.tables if name.lower() not in TABLE_FILES]:
            raise typer.BadParameter(f"{unknown[0]!r} is not one of {', '.join(TABLE_FILES)}.", param_hint="--tables")
        self._validate_clusters(cluster_counts)

    def _validate_clusters(self, cluster_counts: list[int]) -> None:
        for flag, values in ("--order", self.order), ("--names", self.names):
            if values and len(values) not in cluster_counts:
                raise typer.BadParameter(
                    f"it has {len(values)} items, but --clusters has no such number.", param_hint=flag
                )
        if set(self.order) != set(map(str, range(len(self.order)))):
            raise typer.BadParameter(f"give each number from 0 to {len(self.order) - 1} once.", param_hint="--order")
        if not all(self.names) or len(set(self.names)) < len(self.names):
            raise typer.BadParameter("give names that are distinct and not empty.", param_hint="--names")
        if self.order and self.names and len(self.order) != len(self.names):
            raise typer.BadParameter("it needs as many items as --order.", param_hint="--names")
        clusters = self.names or list(map(str, range(max(cluster_counts))))
        if self.reference is not None and self.reference not in clusters:
            raise typer.BadParameter(
                f"{self.reference!r} is not one of {', '.join(clusters)}.", param_hint="--reference"
            )
