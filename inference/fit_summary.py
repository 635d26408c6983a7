"""The text of a fit's summary."""

from collections import Counter
from typing import TYPE_CHECKING

import pandas as pd

from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Advice, Message
from mixzoo.datasets.weights import describe_weights
from mixzoo.inference.em.runs import find_independent_starts
from mixzoo.inference.standard_errors.compute import compute_standard_errors, is_quick
from mixzoo.inference.standard_errors.result import StandardErrors
from mixzoo.inference.summary import Summary
from mixzoo.inference.uncertainty.identification import Identification

if TYPE_CHECKING:
    from mixzoo.inference.results import Fit

NO_DATA_NOTE = "Standard errors need the training data: call mz.compute_standard_errors(fit.with_data(data))."
SLOW_ERRORS_ADVICE = Advice("call mz.compute_standard_errors(fit)", "use mz.compute_standard_errors in Python")


def resolve_standard_errors(fit: "Fit", allows_slow: bool = False) -> StandardErrors | str:  # noqa: UP037
    """The computed or stored standard errors, or a sentence on why there are none."""
    if not fit.has_data:
        return fit.stored_standard_errors or NO_DATA_NOTE
    try:
        if allows_slow or is_quick(fit):
            return compute_standard_errors(fit)
    except MixzooError as error:
        return Message(t"There are no standard errors. {error.message}")
    return Message(t"Standard errors are omitted, since they would take long to compute; {SLOW_ERRORS_ADVICE}.")


def summarize_fit(fit: "Fit", is_complete: bool) -> Summary:  # noqa: UP037
    """Only if `is_complete` does it have the absolute fit and the standard errors."""
    clusters = f"{fit.n_clusters} cluster{'s' * (fit.n_clusters > 1)}"
    sizes = fit.count_rows()[: fit.n_clusters]
    error = f" (estimated; standard error {fit.loglik_se:.2g})" if fit.loglik_se else ""
    if fit.ranked_loglik != fit.loglik:
        error = f" (a pseudo-likelihood; the criteria use {fit.ranked_loglik:.3f}, that of its partition)"
    profile, unit_column = fit.profile(), fit.blocks.unit_column
    units = "rows" if unit_column is None else f"units of {unit_column!r}"
    rows = pd.DataFrame(
        [[f"{size:,.10g}" for size in sizes.round(1)]], ["rows" if unit_column is None else "units"], profile.columns
    )
    return Summary(
        f"{fit.model.name} mixture of {clusters}, fitted by {fit.method.upper()} to {fit.n_obs:,.12g} {units}",
        f"log-likelihood {fit.loglik:.3f}{error} with {fit.n_params} parameter{'s' * (fit.n_params != 1)};"
        f" BIC {fit.bic:.2f}, ICL {fit.icl:.2f}, AIC {fit.aic:.2f} (lower is better)",
        *([fit.absolute_fit.describe()] if is_complete and fit.absolute_fit else []),
        *_describe_weights(fit),
        *_describe_identification(fit),
        *fit.diagnostics,
        _describe_search(fit),
        *[fit.explanation] * bool(fit.explanation),
        *_describe_families(fit),
        *fit.describe_noise(),
        *filter(None, [fit.describe_outliers()]),
        pd.concat([rows, profile]),
        *([_summarize_errors(fit.quick_standard_errors)] if is_complete else []),
    )


def _summarize_errors(errors: StandardErrors | str) -> str:
    return errors if isinstance(errors, str) else errors.summary()


def _describe_weights(fit: "Fit") -> list[str]:  # noqa: UP037
    text = describe_weights(fit.weight_kind, fit.n_obs, fit.design_effect, fit.structure)
    if fit.weight_kind == "sampling":
        text += f" Compare models by the design-adjusted BIC, {fit.compute_design_criterion():.2f}."
    return [text] if text else []


def _describe_identification(fit: "Fit") -> list[str]:  # noqa: UP037
    if fit.identification is None or fit.is_identified:
        return []
    advice = f" {Identification.ADVICE}" if fit.is_identified is False else ""
    return [f"The model is {fit.identification.describe()}.{advice}"]


def _describe_families(fit: "Fit") -> list[str]:  # noqa: UP037
    families = fit.model.family if isinstance(fit.model.family, dict) else {}
    return [
        f"{family.name}: {format_values(key if isinstance(key, tuple) else [key], 30)}"
        for key, family in families.items()
    ]


def _describe_search(fit: "Fit") -> str:  # noqa: UP037
    reached_count, start_count = fit.count_independent_starts()
    text = f"{reached_count} of {start_count} independent starts reached the best value"
    counts = Counter(fit.run_history["status"][find_independent_starts(fit.run_history["kind"])])
    phrases = {"abandoned": "pruned", "degenerate": "degenerate", "screening": "during screening"}
    if details := ", ".join(f"{counts[status]} {phrase}" for status, phrase in phrases.items() if status in counts):
        text += f" ({details})"
    text += f"; the best run {'converged' if fit.converged else 'had not converged'} after {fit.n_iter} iterations"
    if fit.disputed:
        text += ". Independent restarts disagreed, so another seed may find a higher optimum"
    return text
