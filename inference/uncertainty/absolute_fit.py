"""G² and X²: a mixture against the saturated multinomial model of the table of response patterns.

There is one table for each distinct value of what the model is conditional on, such as covariates.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.special import chdtrc

from mixzoo.core.arrays import Array, Params
from mixzoo.core.serialization import Saveable
from mixzoo.core.sparse import must_stay_sparse
from mixzoo.core.unique_rows import find_unique_rows
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.summary import Summarized, Summary
from mixzoo.models.component import ComponentModel
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.identification import HasDiscreteStructure

if TYPE_CHECKING:
    from mixzoo.inference.results import Fit

MIN_ROWS_PER_CELL = 5  # on average
MIN_FILLED_PROPORTION = 0.8  # of the cells, which were observed and have an expected count of at least 1
MAX_G_SQUARED_BIAS = 0.25  # in standard deviations, at which a test at 5% rejects about 8% of true models
MAX_COMPLETIONS = 2_000_000  # of all distinct rows, in the saturated model of incomplete data
MAX_SATURATED_ITERATIONS = 2000
SATURATED_TOLERANCE = 1e-9


@dataclass(frozen=True, repr=False)
class AbsoluteFit(Summarized, Saveable, tag="absolute-fit"):
    """The likelihood-ratio and Pearson statistics of a model of categorical data. Undefined values are NaN.

    Attributes
    ----------
    df
        The free cell probabilities minus the model's parameters.
    g_squared_p_value, x_squared_p_value
        From the chi-square distribution, only where that applies.
    note
        Why a statistic or a p-value is NaN; otherwise empty.
    """

    df: float
    g_squared: float = math.nan
    x_squared: float = math.nan
    g_squared_p_value: float = math.nan
    x_squared_p_value: float = math.nan
    note: str = ""

    def describe(self) -> str:
        """The statistics and the note, as one paragraph."""
        statistics = {"G²": (self.g_squared, self.g_squared_p_value), "X²": (self.x_squared, self.x_squared_p_value)}
        texts = [
            f"{name} {value:{'.2f' if value < 1e9 else '.3g'}}" + f" (p = {p_value:.3g})" * (not math.isnan(p_value))
            for name, (value, p_value) in statistics.items()
            if not math.isnan(value)
        ]
        degrees = f"{self.df:{',.0f' if self.df < 1e12 else '.3g'}} degree{'s' * (self.df != 1)} of freedom"
        return f"{' and '.join(texts)} on {degrees}. {self.note}".strip() if texts else self.note

    def summary(self) -> Summary:
        return Summary("Absolute fit", self.describe())


def compute_absolute_fit(fit: "Fit", training_data: EncodedData) -> AbsoluteFit | None:  # noqa: UP037
    """None unless every block has a finite sample space, and can be stored densely."""
    if any(map(must_stay_sparse, training_data.rows)):
        return None
    rows, counts, _, _ = training_data.unique_rows
    blocks = list(zip(fit.blocks.without_covariates.models, rows, fit.block_params, strict=False))
    outcome_counts = [_count_outcomes(*block) for block in blocks]
    with np.errstate(over="ignore"):
        row_cell_counts = np.prod(outcome_counts, axis=0)
    if not np.isfinite(row_cell_counts).all():
        return None
    conditions = [block_rows[:, len(model.encoder.variables) :] for model, block_rows, _ in blocks]
    conditions = [np.zeros((len(counts), 1)), *(c for c in conditions if c.size), *rows[len(blocks) :]]
    first_indices, table_indices = find_unique_rows(conditions)
    cell_count = sum(row_cell_counts[first_indices].tolist())
    df = cell_count - len(first_indices) - fit.n_params
    values = [np.column_stack(list(model.encoder.to_numeric_columns(r).values())) for model, r, _ in blocks]
    if reason := _explain_no_statistics(fit, training_data, values):
        return AbsoluteFit(df, note=f"G² and X² are not computed: {reason}.")

    responses = np.hstack(values)
    is_complete = ~np.isnan(responses).any(axis=1)
    has_few_rows = counts[is_complete].sum() < MIN_ROWS_PER_CELL * cell_count
    sparsity = f"{counts[is_complete].sum():,.0f} {'complete ' * (not is_complete.all())}rows in"
    sparsity += f" {cell_count:{',.0f' if cell_count < 1e12 else '.3g'}} cells"
    if has_few_rows and not is_complete.all():
        return AbsoluteFit(
            df, note=f"G² and X² are not computed: values are missing and the table is sparse ({sparsity})."
        )
    with numeric_context():
        logp = fit.evaluate(rows)[0]
    table_sizes = np.bincount(table_indices, counts * is_complete)[table_indices]
    notes, x_squared = [], math.nan
    if is_complete.all():
        log_ratios = np.log(counts / table_sizes) - logp
        g_squared = 2 * float(counts @ log_ratios)
        with np.errstate(over="ignore"):
            x_squared = max(float(counts @ np.expm1(log_ratios)), 0.0)  # Σ o² / e - n includes the empty cells
    else:
        g_squared = 2 * (_maximize_saturated_loglik(responses, counts, table_indices) - float(counts @ logp))
        if math.isnan(g_squared):
            return AbsoluteFit(df, note="G² and X² are not computed: too many values are missing.")
        notes.append("G² assumes that values are missing at random; X² needs complete rows.")

    expected_counts = (table_sizes * np.exp(logp))[is_complete]
    filled_count = np.count_nonzero(expected_counts >= 1)
    reason = _explain_no_p_values(fit, df)
    if not reason and (has_few_rows or filled_count < MIN_FILLED_PROPORTION * cell_count):
        detail = sparsity if has_few_rows else f"{1 - filled_count / cell_count:.0%} of its cells are nearly empty"
        reason = f"the table is sparse ({detail})"
    g_squared = max(g_squared, 0.0)
    if reason:
        return AbsoluteFit(df, g_squared, x_squared, note=" ".join([*notes, f"There is no p-value: {reason}."]))
    g_squared_p_value, x_squared_p_value = chdtrc(df, [g_squared, x_squared]).tolist()
    # A cell raises the mean of G² by about 1 / (6 e) (Williams 1976), and by at most 1 / 6.
    bias = (np.sum(1 / expected_counts[expected_counts >= 1]) + cell_count - filled_count) / 6
    if bias > MAX_G_SQUARED_BIAS * math.sqrt(2 * df):
        g_squared_p_value = math.nan
        notes.append("G² has no p-value: small expected counts bias it.")
    return AbsoluteFit(df, g_squared, x_squared, g_squared_p_value, x_squared_p_value, " ".join(notes))


def _count_outcomes(model: ComponentModel, rows: Array, params: Params) -> Array:
    """For each of `rows`, the number of complete outcomes given its conditioning columns; it may be infinite."""
    encoder = model.encoder
    levels = [encoder.get_levels(index) for index in range(len(encoder.variables))]
    if all(levels):
        return np.full(len(rows), math.prod(float(len(column_levels or ())) for column_levels in levels))
    if not (encoder.is_discrete and isinstance(model, HasDiscreteStructure)):
        return np.full(len(rows), np.inf)
    outcome_count, conditions = model.get_discrete_structure(rows, params).outcome_count, rows[:, len(levels) :]
    if math.isinf(outcome_count) or not conditions.size:
        return np.full(len(rows), float(outcome_count))
    first_indices, inverse_indices = find_unique_rows([conditions])
    structures = [model.get_discrete_structure(rows[[index]], params) for index in first_indices]
    return np.array([structure.outcome_count for structure in structures], float)[inverse_indices]


def _explain_no_statistics(fit: "Fit", training_data: EncodedData, values: list[Array]) -> str:  # noqa: UP037
    """`values` are each block's numeric columns (row, variable)."""
    if training_data.labels is not None:
        return "the fit has known labels"
    if fit.loglik_se:
        return "the likelihood is only estimated"
    for encoder, positions in zip(fit.blocks.encoders, values, strict=True):
        if encoder.data_kind is DataKind.RANKING:
            # Mean positions are a permutation only if the ranking has a single completion.
            is_complete = np.isclose(np.diff(np.sort(positions)), 1).all(axis=1)
            if not is_complete.all():
                return "some rankings are partial or tied"
    return ""


def _explain_no_p_values(fit: "Fit", df: float) -> str:  # noqa: UP037
    reasons = {
        "the model is not identified": fit.is_identified is False,
        "the model has no degrees of freedom left": df < 1,
        "the chi-square distribution does not apply under a survey design or sampling weights": (
            fit.weight_kind == "sampling"
        ),
        f"{fit.method.upper()} does not maximize the likelihood exactly": fit.method != "em",
        "the fit had not converged": not fit.converged,
    }
    return next((reason for reason, applies in reasons.items() if applies), "")


def _maximize_saturated_loglik(responses: Array, counts: Array, table_indices: Array) -> float:
    """By EM, for `responses` (row, variable) with NaN for missing values (Fuchs 1982). NaN if that is infeasible."""
    is_missing = np.isnan(responses)
    codes = np.column_stack([np.unique(column, return_inverse=True)[1] for column in responses.T])
    level_counts = np.where(is_missing, 0, codes).max(axis=0) + 1
    if np.where(is_missing, level_counts, 1.0).prod(axis=1).sum() > MAX_COMPLETIONS:
        return math.nan
    # Expand each row to the flat indices of the cells that are compatible with it.
    row_indices, cell_indices = np.arange(len(counts)), table_indices.astype(np.int64)
    for column, level_count in enumerate(level_counts):
        repeats = np.where(is_missing[row_indices, column], level_count, 1)
        offsets = np.arange(repeats.sum()) - np.repeat(np.cumsum(repeats) - repeats, repeats)
        row_indices, cell_indices = np.repeat(row_indices, repeats), np.repeat(cell_indices, repeats)
        levels = np.where(is_missing[row_indices, column], offsets, codes[row_indices, column])
        cell_indices = cell_indices * level_count + levels
    cells, cell_indices = np.unique(cell_indices, return_inverse=True)
    incidence = sparse.csr_array((np.ones(len(row_indices)), (row_indices, cell_indices)))
    table_sizes = np.bincount(table_indices, counts)[cells // level_counts.prod()]
    probabilities, previous_loglik = np.full(len(cells), 1 / len(cells)), -np.inf
    for _ in range(MAX_SATURATED_ITERATIONS):
        likelihoods = incidence @ probabilities
        loglik = float(counts @ np.log(likelihoods))
        if loglik - previous_loglik < SATURATED_TOLERANCE:
            return loglik
        probabilities *= (counts / likelihoods) @ incidence / table_sizes
        previous_loglik = loglik
    return math.nan
