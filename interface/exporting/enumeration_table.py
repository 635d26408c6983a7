"""The class enumeration table, with the headings of a paper."""

import pandas as pd

from mixzoo.exporting.table import NumberFormat, Table
from mixzoo.inference.criteria import CRITERION_NAMES

_COLUMNS = {
    "loglik": ("Log-lik.", NumberFormat.STATISTIC),
    "loglik_se": ("Monte Carlo SE", NumberFormat.STATISTIC),
    "n_params": ("Par.", NumberFormat.COUNT),
    **{name: (text[0].upper() + text[1:], NumberFormat.STATISTIC) for name, text in CRITERION_NAMES.items()},
    "entropy": ("Entropy", NumberFormat.PROBABILITY),
    "smallest": ("Smallest class", NumberFormat.COUNT),
    "smallest_proportion": ("Smallest share", NumberFormat.PROBABILITY),
    "df": ("df", NumberFormat.COUNT),
    "g_squared": ("G²", NumberFormat.STATISTIC),
    "g_squared_p_value": ("p (G²)", NumberFormat.P_VALUE),
    "x_squared": ("X²", NumberFormat.STATISTIC),
    "x_squared_p_value": ("p (X²)", NumberFormat.P_VALUE),
    "lr_p_value": ("p (BLRT)", NumberFormat.P_VALUE),
}


def create_enumeration_table(enumeration: pd.DataFrame) -> Table:
    """From the result of `Selection.enumerate_classes`. Design-adjusted criteria replace the unadjusted ones."""
    frame = enumeration.drop(columns="note", errors="ignore").dropna(axis=1, how="all")
    notes = ["Par.: free parameters. Adjusted BIC: sample-size adjusted. Lower criteria are better."]
    if adjusted_names := [name for name in CRITERION_NAMES if f"design_{name}" in frame]:
        frame = frame.drop(columns=adjusted_names, errors="ignore")
        frame = frame.rename(columns={f"design_{name}": name for name in adjusted_names})
        notes.append("The criteria are design-adjusted: their log-likelihood is divided by the design effect.")
    if "lr_p_value" in frame:
        notes.append("BLRT: bootstrap likelihood-ratio test against one class fewer.")
    counts_by_note: dict[str, list[str]] = {}
    for n_clusters, note in enumeration.get("note", {}).items():
        counts_by_note.setdefault(note, []).append(str(n_clusters))
    notes += [
        f"With {', '.join(counts)} class{'es' * (counts != ['1'])}: {note[0].lower() * note[1:2].islower() or note[0]}"
        f"{note[1:].rstrip('.')}."
        for note, counts in counts_by_note.items()
        if note
    ]
    frame = frame.rename(columns=lambda name: _COLUMNS[name][0] if name in _COLUMNS else str(name))
    title = "Class enumeration" + (f": {enumeration.attrs['model']}" if "model" in enumeration.attrs else "")
    return Table("Enumeration", title, frame.rename_axis("Classes"), tuple(notes), dict(_COLUMNS.values()), "df")
