"""The code and the library versions that reproduce a result."""

import platform
import re
from importlib.metadata import version
from typing import Any

import numpy as np

import mixzoo as mz
from mixzoo.inference.adaptation.result import AdaptedFit
from mixzoo.inference.bayes.posterior import Posterior
from mixzoo.inference.results import Fit
from mixzoo.inference.selection.result import Selection

LIBRARIES = ("numpy", "scipy", "numba", "pandas", "xarray", "scikit-learn")
BAYESIAN_LIBRARIES = ("arviz", "pymc")
# These are written as variables of the same name, not as literals.
DATA_ARGUMENTS = ("sample_weight", "design", "labels", "covariates", "groups", "init")


def format_code(result: Any) -> str:
    fit = result.best if isinstance(result, Selection) else result
    lines = _describe_data_arguments(fit) if isinstance(fit, Fit) else []
    if isinstance(result, Selection):
        options = dict(result.options)
        call = _format_call("select", options.pop("families"), options)
    elif isinstance(result, AdaptedFit):
        lines.append(f"# source is the fit of {result.source_size:,.12g} rows that was adapted.")
        call = f"adapt_fit(source, data{', labels=labels' * bool(result.options.get('labels'))})"
    elif isinstance(result, Fit):
        call = _format_call("fit", result.model, result.options)
    elif isinstance(result, Posterior):
        call = _format_call("sample", result.model, result.draws.settings["options"])
    else:
        call = _format_estimator_call(result)
    imported_names = sorted(set(re.findall(r"(?<![.\w])(\w+)\(", call)) & set(dir(mz)))
    lines += [f"result = {call}", *(_format_cluster_changes(fit) if isinstance(fit, Fit) else [])]
    return "\n".join([f"from mixzoo import {', '.join(imported_names)}\n", *lines])


def _describe_data_arguments(fit: Fit) -> list[str]:
    """Comments that say what the variables `design` and `groups` hold."""
    lines = []
    if fit.options.get("design"):
        structure, has_weights = fit.structure, len(np.unique(fit.sample_weight[fit.sample_weight > 0])) > 1
        fields = {
            "weights": has_weights or structure is None,
            "strata": structure is not None and structure.strata.any(),
            "psu": structure is not None and structure.psu is not None,
        }
        arguments = ", ".join(f"{name}=..." for name, is_given in fields.items() if is_given)
        lines.append(f"# design is SurveyDesign({arguments}), with the values of each row.")
    if fit.groups:
        lines.append(f"# groups has the group of each row, one of {list(fit.groups)!r}.")
    return lines


def _format_cluster_changes(fit: Fit) -> list[str]:
    """The calls that reorder and rename the clusters. Known labels name the clusters themselves."""
    if fit.options.get("labels"):
        return []
    numbers = list(range(fit.n_clusters))
    order = numbers if fit.cluster_order is None else list(map(int, fit.cluster_order))
    lines = [f"result = result.reorder_clusters({order})"] * (order != numbers)
    return lines + [f"result = result.rename_clusters({list(fit.clusters)!r})"] * (list(fit.clusters) != order)


def _format_call(function_name: str, model: Any, options: dict[str, Any]) -> str:
    arguments = [
        f"{name}={name if name in DATA_ARGUMENTS else repr(value)}"
        for name, value in options.items()
        if value is not None
    ]
    return f"{function_name}({model!r}, data, {', '.join(arguments)})"


def _format_estimator_call(estimator: Any) -> str:
    options = estimator.get_params(deep=False) | {"random_state": estimator.random_state_}
    default = type(estimator)()
    arguments = [f"{name}={value!r}" for name, value in options.items() if repr(value) != repr(getattr(default, name))]
    return f"{type(estimator).__name__}({', '.join(arguments)}).fit(data, y)"


def format_versions(is_bayesian: bool) -> str:
    libraries = LIBRARIES + BAYESIAN_LIBRARIES if is_bayesian else LIBRARIES
    versions = ", ".join(f"{name} {version(name)}" for name in libraries)
    return f"This page was written by mixzoo {mz.__version__} on Python {platform.python_version()}, with {versions}."
