"""`report`: assembles the sections and plots, and renders the page."""

import os
from collections import defaultdict
from importlib import resources
from typing import Any

import jinja2

from mixzoo.core.atomic import replace_atomically
from mixzoo.core.errors import MixzooError
from mixzoo.inference.bayes.posterior import Posterior
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.results import Fit
from mixzoo.inference.selection.result import Selection
from mixzoo.inference.three_step.result import ThreeStep
from mixzoo.plots import gallery
from mixzoo.reporting.elements import Element, Section, create_image
from mixzoo.reporting.estimator_sections import describe_estimator
from mixzoo.reporting.mixture_sections import describe_mixture
from mixzoo.reporting.reproduce import format_code, format_versions

SECTION_ORDER = (
    *(
        "Data",
        "Comparison",
        "Clusters",
        "Regression",
        "Groups",
        "Covariates",
        "Three-step analysis",
        "Further results",
        "Priors",
    ),
    *("Plots", "Checks", "Parameters", "To reproduce"),
)
# The plots that belong beside their tables, by kind. Others are in "Plots".
SECTIONS_BY_PLOT = {
    "items": "Clusters",
    "terms": "Clusters",
    "groups": "Groups",
    "covariates": "Covariates",
    "residuals": "Checks",
    **dict.fromkeys(["trajectories", "fitted", "coefficients"], "Regression"),
}


def report(
    result: Any,
    path: str | os.PathLike[str],
    title: str | None = None,
    data: Any = None,
    y: Any = None,
    code: str | None = None,
) -> None:
    """Write one HTML file that needs no network: data, comparison, clusters, plots, checks, and how to reproduce it.

    Parameters
    ----------
    result
        A `Selection`, a `Fit`, a result of `sample`, or a fitted KFC or consensus estimator. Or a list of a
        `Selection` or `Fit`, then further results as for `export_tables`.
    data, y
        The training data, for a fit that was loaded from a file. For an estimator, rows to predict and their
        responses, paired by position.
    code
        Text that reproduces the result, in place of the Python call.
    """
    result, *analyses = result if isinstance(result, list | tuple) and result else [result]
    if analyses and not isinstance(result, Selection | Fit):
        raise MixzooError(
            t"A list of results must start with a Selection or a Fit, not {type(result).__name__}.", parameter="result"
        )
    if hasattr(result, "candidates_"):
        lead, sections = describe_estimator(result, data, y)
    else:
        if not isinstance(result, Selection | Fit | Posterior):
            if not hasattr(result, "posterior"):
                raise MixzooError(
                    t"report takes a Selection, a Fit, a posterior or a fitted KFC, not {type(result).__name__}.",
                    parameter="result",
                )
            result = Posterior(result)
        with numeric_context():
            lead, sections = describe_mixture(result, data, analyses)
    images: dict[str, Section] = defaultdict(list)
    for kind, caption, figure in gallery(result, data, y):
        if kind == "criteria" and len(result.fits) == 1:
            continue
        section_title = SECTIONS_BY_PLOT.get(kind.partition(":")[0], "Plots")
        images[section_title].append(create_image(figure, caption))
    for name, elements in images.items():  # between a section's introduction and its tables
        section = sections.setdefault(name, [])
        index = next((i for i, entry in enumerate(section) if getattr(entry, "kind", "") == "heading"), len(section))
        section[index:index] = elements
    for analysis in analyses:
        if isinstance(analysis, ThreeStep):
            sections["Three-step analysis"] += [
                create_image(figure, caption) for _, caption, figure in gallery(analysis)
            ]
    is_bayesian = isinstance(result, Posterior) or bool(getattr(result, "posteriors", ()))
    sections["To reproduce"] = [Element("code", code or format_code(result)), format_versions(is_bayesian)]
    sections = {name: sections[name] for name in SECTION_ORDER if sections.get(name)}

    source = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    with replace_atomically(path) as temporary_path:
        page = template.render(title=title or "Mixture analysis", lead=lead, sections=sections)
        temporary_path.write_text(page, "utf-8", errors="replace")
