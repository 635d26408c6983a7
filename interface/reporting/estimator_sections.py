"""The sections of the report on a KFC or consensus estimator."""

from typing import Any

import numpy as np
import pandas as pd

from mixzoo.plots.prediction import pair_response_with_rows
from mixzoo.reporting.elements import Element, ListItem, Section, create_list, format_number
from mixzoo.reporting.table_layout import create_table


def _tabulate_inputs(frame: pd.DataFrame) -> Element:
    numeric = frame.select_dtypes("number")
    moments = numeric.agg(["mean", "std", "min", "max"]).T if numeric.size else None
    counts = pd.DataFrame({"missing": frame.isna().sum(), "distinct values": frame.nunique()})
    return create_table(pd.concat([counts, moments], axis=1).rename_axis("input"))


def describe_estimator(estimator: Any, data: Any, y: Any) -> tuple[str, dict[str, Section]]:
    """The lead paragraph and the sections by title."""
    is_classifier, is_kfc = hasattr(estimator, "classes_"), hasattr(estimator, "model_")
    sections: dict[str, Section] = {}
    if data is not None:
        frame = pd.DataFrame(data)
        sections["Data"] = [f"{len(frame):,} rows.", _tabulate_inputs(frame)]
    sections["Comparison"] = [
        "Each candidate's out-of-sample error, and its weight in the consensus:",
        create_table(estimator.candidates_.round({"weight": 3})),
    ]
    if is_kfc and estimator.local_model is None:
        name = estimator.candidates_["error"].idxmin()
        output = "log-odds" if is_classifier else "response"
        text = f"The local models of the best candidate, {name}. Each gives the {output} in one cluster."
        sections["Clusters"] = [text, create_table(estimator.coefficients(name).T.rename(index=str))]
    if data is not None and y is not None and not is_classifier:
        low, high = estimator.predict_interval(data).T
        observed = pair_response_with_rows(y, data).to_numpy()
        coverage = np.mean((low <= observed) & (observed <= high))
        text = f"The 90% intervals contain {coverage:.0%} of these responses. On the training rows that is optimistic."
        sections["Checks"] = [create_list([ListItem("passed" if coverage > 0.85 else "warning", "Intervals.", text)])]
    error = f"{'error rate' if is_classifier else 'RMSE'} of {format_number(estimator.error_)}"
    return f"A consensus of {len(estimator.candidates_)} candidates, with a cross-validated {error}.", sections
