"""The options for execution and output that `fit` and `sample` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from mixzoo.cli.options.signatures import create_option

OUTPUT_GROUP = "Execution and output"

Force = Annotated[bool, create_option(OUTPUT_GROUP, "--force", "Replace output files that exist.")]


@dataclass(frozen=True)
class RunOptions:
    output_directory: Annotated[Path, create_option(OUTPUT_GROUP, "--out DIRECTORY", "The output directory.")] = Path(
        "results"
    )
    force: Force = False
    no_report: Annotated[bool, create_option(OUTPUT_GROUP, "--no-report", "Do not render report.html.")] = False
    seed: Annotated[
        int | None,
        create_option(OUTPUT_GROUP, "--seed N", "The random seed. By default, a new one, which is printed.", min=0),
    ] = None
    jobs: Annotated[int, create_option(OUTPUT_GROUP, "--jobs N", "Parallel jobs; -1 uses every core.", min=-1)] = 1

    def __post_init__(self) -> None:
        if self.jobs == 0:
            raise typer.BadParameter("give 1 or more, or -1 for every core.", param_hint="--jobs")

    @property
    def fit_arguments(self) -> dict[str, Any]:
        """The keyword arguments that every fitting function of the library takes."""
        return {"random_state": self.seed, "n_jobs": self.jobs}
