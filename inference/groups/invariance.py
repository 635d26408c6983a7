"""Likelihood-ratio tests between nested multiple-group models."""

from collections.abc import Hashable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.results import Fit
from mixzoo.inference.search.config import TIE_TOLERANCE
from mixzoo.inference.standard_errors.information import compute_information
from mixzoo.inference.uncertainty.training_rows import get_weighted_data
from mixzoo.models.groups.blocks import BlocksWithGroups


class _Trace(NamedTuple):
    """tr(H⁻¹V), for the observed information H and the design covariance V of the score; and the rank of H."""

    value: float
    rank: int


def compare_invariance(*fits: Fit) -> pd.DataFrame:
    """Test nested fits of the same rows, which differ only in `groups` and `invariant`, by their likelihood ratios.

    The table has a row for each fit, by increasing `n_params`, with its `loglik` and `bic`. `statistic`, `df` and
    `p_value` test the fit in the previous row against it, so a small `p_value` rejects that one's constraints.

    Under sampling weights or a design, `statistic` is the likelihood ratio divided by `scaling`, the mean generalized
    design effect of the tested parameters (Rao and Scott 1984; Satorra and Bentler 2001), and `bic` is
    design-adjusted. With strata or primary sampling units, `statistic` / `df` is referred to an F distribution.
    """
    if len(fits) < 2:
        raise MixzooError(f"compare_invariance needs at least 2 fits, not {len(fits)}.", parameter="fits")
    for fit in fits:
        _check_likelihood(fit)
    ordered = sorted(fits, key=lambda fit: fit.n_params)
    for restricted, general in pairwise(ordered):
        _check_same_rows(_get_training_data(restricted), _get_training_data(general))
        _check_nested(restricted, general)
    table = pd.DataFrame(
        [(fit.loglik, fit.n_params, fit.compute_design_criterion()) for fit in ordered],
        pd.Index(list(map(_describe_model, ordered)), name="model"),
        ["loglik", "n_params", "bic"],
    )
    statistics, df = 2 * table["loglik"].diff().clip(lower=0), table["n_params"].diff()
    scaling = {}
    if ordered[0].weight_kind == "sampling":
        scaling["scaling"] = [np.nan, *(_compute_scaling(*pair) for pair in pairwise(map(_compute_trace, ordered)))]
        statistics /= scaling["scaling"]
    design_df = _get_training_data(ordered[0]).row_weights.count_degrees_of_freedom()
    p_values = chdtrc(df, statistics) if np.isinf(design_df) else fdtrc(df, df * design_df, statistics / df)
    return table.assign(**scaling, statistic=statistics, df=df.astype("Int64"), p_value=p_values)


def _get_training_data(fit: Fit) -> EncodedData:
    assert fit.training_data is not None
    return fit.training_data


def _check_likelihood(fit: Fit) -> None:
    problem = get_weighted_data(fit)
    reasons = {
        "CEM does not maximize the likelihood; use EM": fit.method == "cem",
        "this family has no true likelihood": problem.has_pseudo_likelihood,
        "its likelihood is a Monte Carlo estimate": fit.loglik_se > 0,
        "it selects each cluster's dimension; give the family a fixed one": (
            problem.with_fixed_dimension() is not problem
        ),
        "it maximizes a penalized likelihood; give the family penalty=0": (
            np.any(fit.blocks.compute_complexity(fit.param_batch) != fit.n_params)
        ),
        "it is not identified; use fewer clusters or more variables": fit.is_identified is False,
    }
    for reason, applies in reasons.items():
        if applies:
            raise MixzooError(
                f"The fit with {_describe_model(fit)} has no likelihood-ratio test, since {reason}.", parameter="fits"
            )


def _list_free_columns(fit: Fit) -> list[Hashable]:
    """The names in `to_numeric_columns` of the columns whose parameters differ by group."""
    blocks, rows = fit.blocks, _get_training_data(fit).rows
    indices = blocks.grouped_indices if isinstance(blocks, BlocksWithGroups) else []
    flags = [
        dict.fromkeys(encoder.to_numeric_columns(rows[index][:1]), index in indices)
        for index, encoder in enumerate(blocks.encoders)
    ]
    return [name for name, is_free in blocks.merge_by_variable(flags).items() if is_free]


def _describe_model(fit: Fit) -> str:
    if not isinstance(blocks := fit.blocks, BlocksWithGroups):
        return "no groups"
    if isinstance(blocks.invariant, bool):
        return "weights by group" if blocks.invariant else "all parameters by group"
    columns = [name for index in blocks.grouped_indices for name in blocks.encoders[index].variables]
    return f"weights and {format_values(columns)} by group"


def _collect_inputs(data: EncodedData) -> dict[str, Mapping[Hashable, Any]]:
    """Everything that nested fits must share, as arrays by name for each kind of input."""
    covariates = {}
    if (weight_model := data.blocks.weight_model) is not None:
        terms = zip(weight_model.encoder.terms, data.rows[-1].T[1:], strict=True)
        covariates = dict(list(terms)[max(len(data.blocks.groups) - 1, 0) :])
    sampling: dict[Hashable, Any] = {"weights": data.weights, "is_sampling": data.weight_kind == "sampling"}
    if data.structure is not None:
        sampling |= {name: values for name, values in vars(data.structure).items() if np.ndim(values)}
    return {
        "values": data.blocks.to_numeric_columns(data.rows),
        "sample weights or designs": sampling,
        "covariates": covariates,
        "known labels": {} if data.labels is None else {"labels": pd.factorize(data.labels)[0]},
    }


def _check_same_rows(first: EncodedData, second: EncodedData) -> None:
    advice = "A likelihood ratio needs the same rows in the same order, with the same arguments."
    if len(first.index) != len(second.index):
        raise MixzooError(f"The fits have {len(first.index):,} and {len(second.index):,} rows. {advice}")
    others = _collect_inputs(second)
    for kind, arrays in _collect_inputs(first).items():
        if arrays.keys() != others[kind].keys() or not all(
            np.shape(values) == np.shape(others[kind][name])
            and np.allclose(values, others[kind][name], rtol=1e-9, atol=1e-12, equal_nan=True)
            for name, values in arrays.items()
        ):
            raise MixzooError(f"The fits have different {kind}. {advice}")


def _encode_partition(fit: Fit) -> list[int]:
    """The group of each row, numbered by first occurrence so that the groups' names do not matter."""
    assert isinstance(fit.blocks, BlocksWithGroups)
    return pd.factorize(fit.blocks.weight_model.decode_groups(_get_training_data(fit).rows[-1]))[0].tolist()


def _check_nested(restricted: Fit, general: Fit) -> None:
    first, second = _describe_model(restricted), _describe_model(general)
    if repr(restricted.model) != repr(general.model):
        raise MixzooError(
            f"The fits are not nested: their models are {restricted.model!r} and {general.model!r}."
            " Fit the same Mixture, such as the .model of one of them."
        )
    if restricted.groups and general.groups and _encode_partition(restricted) != _encode_partition(general):
        raise MixzooError("The fits are not nested: they divide the rows into different groups.")
    if not set(_list_free_columns(restricted)) <= set(_list_free_columns(general)):
        raise MixzooError(
            f"The fits are not nested: one has {first} and the other {second}."
            " The invariant columns of one must include those of the other."
        )
    if restricted.n_params == general.n_params:
        raise MixzooError(
            f"The fits with {first} and with {second} both have {general.n_params} parameters, so there is no"
            " constraint to test."
        )
    if general.loglik < restricted.loglik - TIE_TOLERANCE:
        raise MixzooError(
            f"The fit with {second} has a lower log-likelihood ({general.loglik:.3f}) than the one with {first}"
            f" ({restricted.loglik:.3f}), so it is a local optimum. Refit it with init= set to the other's .labels,"
            " or with a larger n_init."
        )


def _compute_trace(fit: Fit) -> _Trace:
    data = _get_training_data(fit)
    information = compute_information(get_weighted_data(fit), fit.param_batch)
    inverse = information.invert("observed")
    covariance = data.row_weights.compute_total_covariance(information.row_scores, data.unique_rows.inverse_indices)
    rank = (~information.is_boundary).sum() - inverse.null_space.shape[1]
    return _Trace(float(np.vdot(inverse.matrix, covariance)), int(rank))


def _compute_scaling(restricted: _Trace, general: _Trace) -> float:
    """The mean design effect of the added parameters. One on the boundary is in neither a trace nor a rank."""
    if general.rank <= restricted.rank or general.value <= restricted.value:
        raise MixzooError(
            f"The design's scaling of the likelihood ratio is not positive: the fits' traces are {restricted.value:.3g}"
            f" and {general.value:.3g}, with {restricted.rank} and {general.rank} parameters off the boundary."
            " Use fewer clusters, or compare the fits by compute_design_criterion()."
        )
    return (general.value - restricted.value) / (general.rank - restricted.rank)
