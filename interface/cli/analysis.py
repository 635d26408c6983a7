"""The analyses that follow the selection in `mixzoo fit`. If one fails, the fit and the others are still written."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import typer

import mixzoo as mz
from mixzoo.cli.interrupts import INTERRUPTED_EXIT_CODE, raise_on_sigint
from mixzoo.cli.messages import format_message
from mixzoo.cli.options.analysis import AnalysisOptions
from mixzoo.cli.options.run import RunOptions
from mixzoo.exporting.tables import collect_tables
from mixzoo.inference.standard_errors.compute import is_quick
from mixzoo.inference.summary import Summary

# Argument of `fit_three_step` -> option.
_THREE_STEP_OPTION_NAMES = {"method": "three-step", "covariates": "predictors", "outcome": "outcomes"}


@dataclass
class Analysis:
    """Runs and prints the analyses that `options` request. `exit_code` is nonzero if one of them is missing."""

    selection: mz.Selection
    options: AnalysisOptions
    run_options: RunOptions
    further_results: list[Any] = field(default_factory=list)
    exit_code: int = 0

    @property
    def results(self) -> list[Any]:
        """The argument of `report` and `export_tables`."""
        return [self.selection, *self.further_results]

    def run(self, data: Any, data_arguments: Mapping[str, Any], three_step_arguments: Mapping[str, Any]) -> None:
        """`data` and `data_arguments` are those of the selection."""
        options = self.options
        self._name_clusters()
        reference = self._find_reference()
        if self.selection.is_interrupted:
            self.exit_code = INTERRUPTED_EXIT_CODE
        typer.echo(format_message(self.selection.format_overview()))
        if (absolute_fit := self.selection.best.absolute_fit) is not None:
            typer.echo(f"\n{format_message(absolute_fit.describe())}")
        self._compute_standard_errors(reference)
        if options.lr_replicates:
            enumerate_classes = partial(self.selection.enumerate_classes, n_jobs=self.run_options.jobs)
            self._add_result("The bootstrap test", partial(enumerate_classes, options.lr_replicates))
        if options.test_invariance:
            self._add_result("The invariance test", partial(self._compare_invariance, data, data_arguments))
        if three_step_arguments:
            arguments = {**three_step_arguments, "method": options.three_step or "bch", "reference": reference}
            fit_three_step = partial(mz.fit_three_step, self.selection.best, **arguments)
            self._add_result("The three-step analysis", fit_three_step, _THREE_STEP_OPTION_NAMES)

    def _report_failure(self, message: str) -> None:
        typer.echo(f"Error: {message}", err=True)
        self.exit_code = self.exit_code or 1

    def _name_clusters(self) -> None:
        order, names, count = self.options.order, self.options.names, self.selection.best.n_clusters
        if len(order or names) not in (0, count):
            flags = " and ".join(["--order"] * bool(order) + ["--names"] * bool(names))
            self._report_failure(
                f"{flags} cannot be applied: the best fit has {count} clusters, not {len(order or names)}."
                f" To fit that number, give --clusters {len(order or names)}."
            )
            return
        if order:
            self.selection = self.selection.reorder_clusters(list(map(int, order)))
        if names:
            self.selection = self.selection.rename_clusters(list(names))

    def _find_reference(self) -> Hashable | None:
        clusters, name = {str(cluster): cluster for cluster in self.selection.best.clusters}, self.options.reference
        if name is not None and name not in clusters:
            self._report_failure(f"--reference {name} is none of the clusters {', '.join(clusters)}; using the first.")
        return None if name is None else clusters.get(name)

    def _try_analysis(self, compute: Callable[[], Any], *option_names: Mapping[str, str]) -> Any:
        """The result of `compute`, or a text that says why there is none. After Ctrl-C, nothing more is computed."""
        try:
            if self.exit_code != INTERRUPTED_EXIT_CODE:
                with raise_on_sigint():
                    return compute()
        except KeyboardInterrupt:
            self.exit_code = INTERRUPTED_EXIT_CODE
        except mz.MixzooError as error:
            return format_message(error, *option_names)
        except (MemoryError, ArithmeticError, ValueError, np.linalg.LinAlgError) as error:
            return f"The computation failed ({type(error).__name__}: {error})."
        return "The run was interrupted."

    def _compute_standard_errors(self, reference: Hashable | None) -> None:
        fit, method = self.selection.best, self.options.standard_errors
        errors: Any = "They were not requested."
        if method != "none":
            if not is_quick(fit):
                typer.echo("Computing standard errors; Ctrl-C writes the fit without them ...", err=True)
            errors = self._try_analysis(partial(mz.compute_standard_errors, fit, method, reference=reference))
        if isinstance(errors, str):
            errors = f"There are no standard errors. {errors}"
            if method is None:
                typer.echo(f"Warning: {errors}", err=True)
            elif method != "none":
                self._report_failure(errors)
        else:
            typer.echo(f"\n{format_message(errors.summary())}")
        # Filling the cached property gives the same standard errors to fit.nc, the tables and the report.
        vars(fit)["quick_standard_errors"] = errors

    def _add_result(self, subject: str, compute: Callable[[], Any], *option_names: Mapping[str, str]) -> None:
        result = self._try_analysis(compute, *option_names)
        if isinstance(result, str):
            self._report_failure(f"{subject} is missing from the results. {result}")
            return
        self.further_results.append(result)
        if isinstance(result, pd.DataFrame):
            (table,) = collect_tables(result)
            typer.echo(f"\n{format_message(Summary(table.title, table.to_text_frame(), *table.notes))}")
        else:
            typer.echo(f"\n{format_message(result.summary(), *option_names)}")

    def _compare_invariance(self, data: Any, data_arguments: Mapping[str, Any]) -> pd.DataFrame:
        """Compare the best fit with those in which all and no columns are invariant."""
        best = self.selection.best
        arguments = {**data_arguments, **self.run_options.fit_arguments, "method": best.method}
        del arguments["invariant"]
        fits = [
            mz.fit(best.model, data, invariant=invariant, **arguments)
            for invariant in (True, False)
            if best.options.get("invariant", True) is not invariant
        ]
        return mz.compare_invariance(best, *fits)
