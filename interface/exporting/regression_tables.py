"""The tables of a regression: its coefficients, and the covariances of any random effects."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import stdtr

from mixzoo.exporting.estimate_tables import HEADINGS
from mixzoo.exporting.table import NumberFormat, Table
from mixzoo.inference.regression_estimates import list_regressions, tabulate_coefficients, tabulate_parameter
from mixzoo.inference.results import Fit
from mixzoo.inference.standard_errors.result import ESTIMATED, INTERCEPT, StandardErrors
from mixzoo.models.families.regression.base import BaseRegressionModel
from mixzoo.models.families.regression.growth.model import GrowthModel
from mixzoo.models.families.regression.responses import continuous, counts, levels

SHARED_LABEL = "All"
# By the class of the response: the name of an exponentiated slope, and what the linear predictor is.
_SCALES: dict[type, tuple[str | None, str]] = {
    continuous.GaussianResponse: (None, "the mean of {name}"),
    continuous.StudentTResponse: (None, "the location of {name}"),
    continuous.GammaResponse: ("Mean ratio", "the log of the mean of {name}"),
    counts.PoissonResponse: ("Rate ratio", "the log of the mean of {name}"),
    counts.NegativeBinomialResponse: ("Rate ratio", "the log of the mean of {name}"),
    counts.BinomialResponse: ("Odds ratio", "the log-odds of {success}"),
    levels.MultinomialResponse: ("Odds ratio", "the log-odds of each level of {name} against {first}"),
    levels.OrdinalResponse: ("Odds ratio", "the log-odds of a higher level of {name}, apart from the thresholds"),
    levels.RankingResponse: ("Odds ratio", "the log-odds of ranking each item above {first}"),
}


def describe_linear_predictor(model: BaseRegressionModel) -> str:
    response, name = model.encoder.response, model.encoder.variables[0]
    classes = getattr(response, "classes", None)
    success = f"{name} = {classes[-1]}" if classes else name
    return _SCALES[type(response)][1].format(name=name, success=success, first=classes and classes[0])


def list_regression_tables(fit: Fit, errors: StandardErrors | str) -> Iterator[Table]:
    """`errors` is the standard errors of `fit`, or the reason that it has none."""
    note = errors if isinstance(errors, str) else errors.describe()[0]
    available = None if isinstance(errors, str) else errors
    for index, model in list_regressions(fit):
        if len(coefficients := tabulate_coefficients(fit, index, available)):
            yield _create_coefficient_table(fit, model, coefficients, available, note)
        if isinstance(model, GrowthModel):
            table = tabulate_parameter(fit, index, "random_covariance", available)
            if not model.separate_variances:
                table = table.drop_duplicates("of").assign(cluster=SHARED_LABEL)
            yield _create_random_effect_table(table, note)


def _create_coefficient_table(
    fit: Fit, model: BaseRegressionModel, table: pd.DataFrame, errors: StandardErrors | None, note: str
) -> Table:
    table = table[~(table["is_shared"] & table["of"].duplicated())].sort_values("is_shared", kind="stable")
    table["cluster"] = table["cluster"].astype(object).mask(table["is_shared"], SHARED_LABEL)
    headings = {name: HEADINGS[name] for name in ("estimate", "se", "low", "high") if name in table}
    if errors is not None:
        table["p_value"] = 2 * stdtr(errors.degrees_of_freedom, -abs(table["estimate"] / table["se"]))
        headings["p_value"] = HEADINGS["p_value"]
    notes = [f"The linear predictor is {describe_linear_predictor(model)}.", note]
    if ratio_name := _SCALES[type(model.encoder.response)][0]:
        ratios = {"estimate": ratio_name, "low": "Ratio low", "high": "Ratio high"}
        for name in table.columns.intersection(list(ratios)):
            with np.errstate(over="ignore"):
                table[f"ratio_{name}"] = np.exp(table[name]).mask(table["term"] == INTERCEPT)
            headings[f"ratio_{name}"] = ratios[name]
    if table["is_shared"].any():
        notes.append(f"{SHARED_LABEL}: a coefficient that the classes share.")
    if model.penalty:
        notes.append("The ridge penalty shrinks the slopes towards 0.")
    labels = [name for name in ("cluster", "group", "term", "level", "item") if name in table]
    title = f"{model.encoder.response.title[0].upper()}{model.encoder.response.title[1:]} regression coefficients"
    frame, formats = _format_frame(table, labels, headings), {"p": NumberFormat.P_VALUE}
    return Table("Coefficients", title, frame, (*notes, *fit.diagnostics), formats, ratio_name)


def _create_random_effect_table(table: pd.DataFrame, note: str) -> Table:
    terms = table["random_term"].unique().tolist()
    first, second = (table[dim].map(terms.index) for dim in ("random_term", "random_term2"))
    labels = [name for name in ("cluster", "group") if name in table]
    deviations = np.sqrt(table["estimate"].where(first == second))
    first_sd, second_sd = (
        deviations.groupby([*(table[name] for name in labels), positions]).transform("max")
        for positions in (first, second)
    )
    correlations = (table["estimate"] / (first_sd * second_sd)).mask(first == second)
    table = table.assign(sd=deviations, correlation=correlations)[first <= second]
    headings = {"estimate": "Covariance"} | {name: HEADINGS[name] for name in ("se", "low", "high") if name in table}
    headings |= {"sd": "SD"} | ({"correlation": "Correlation"} if len(terms) > 1 else {})
    frame = _format_frame(table, [*labels, "random_term", "random_term2"], headings)
    return Table("Random effects", "Variances and covariances of the random effects", frame, (note,))


def _format_frame(table: pd.DataFrame, labels: list[str], headings: dict[str, str]) -> pd.DataFrame:
    if "status" in table and (table["status"] != ESTIMATED).any():
        table, headings = table.replace({"status": {ESTIMATED: ""}}), headings | {"status": HEADINGS["status"]}
    names = {"cluster": "Class", "random_term": "Term", "random_term2": "With"}
    frame = table.set_index(labels)[list(headings)].rename(columns=headings)
    return frame.rename_axis([names.get(label, label.capitalize()) for label in labels])
