"""The ordinal families as PyMC distributions, for users' models. Values are levels from 1."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters

from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Argument
from mixzoo.core.validation import validate_integer
from mixzoo.inference.pymc.component_distribution import ComponentDistribution, validate_levels
from mixzoo.models.families.ordinal.cub import CUB
from mixzoo.models.families.ordinal.dso_table import get_polynomial_table
from mixzoo.models.families.ordinal.latent import LatentGaussian
from mixzoo.models.families.ordinal.unimodal import UnimodalMultinomial

MAX_LEVELS = 200


class DSODistribution:
    """An ordinal answer from 1 to `n_levels`, with the `DSO` distribution.

    Parameters
    ----------
    mode
        From 1 to `n_levels`. It and `precision`, from 0 to 1, may be tensors, and broadcast.
    options
        Those of any PyMC distribution, such as ``observed``, ``shape`` and ``dims``.
    """

    def __new__(cls, name: str, mode: Any, precision: Any, n_levels: int, **options: Any) -> Any:
        arguments = _create_dso_arguments(n_levels)
        validate_levels(name, options.get("observed"), n_levels)
        return pm.CustomDist(name, mode, precision, **arguments, **options)

    @staticmethod
    def dist(mode: Any, precision: Any, n_levels: int, **options: Any) -> Any:
        """The unnamed distribution, for ``pm.logp``, ``pm.draw`` and ``pm.Mixture``."""
        return pm.CustomDist.dist(mode, precision, **_create_dso_arguments(n_levels), **options)


def _encode_level(value: Any, n_levels: int) -> tuple[Any, Any]:
    """The code, from 0, of `value`, clipped to a valid index, and whether `value` is a level."""
    code = pt.clip(value, 1, n_levels).astype("int64") - 1
    return code, pt.eq(code + 1, value)


def _create_dso_arguments(n_levels: int) -> dict[str, Any]:
    """The probabilities are polynomials, so the graph is pure PyTensor and has every derivative."""
    n_levels = validate_integer("n_levels", n_levels, 2, MAX_LEVELS)
    coefficients, powers = pt.constant(get_polynomial_table(n_levels).value.mT.copy()), np.arange(n_levels)

    def compute_basis(precision: Any) -> Any:
        precision = pt.clip(precision, 0, 1)[..., np.newaxis]
        # The zeroth power is a constant, since its derivative at 0 would be 0 times infinity.
        rising, falling = (pt.switch(powers > 0, x ** np.maximum(powers, 1), 1) for x in (precision, 1 - precision))
        return rising * falling[..., ::-1]

    def logp(value: Any, mode: Any, precision: Any) -> Any:
        (level, is_level), (code, is_valid) = _encode_level(value, n_levels), _encode_level(mode, n_levels)
        log_probabilities = pt.switch(
            is_level, pt.log((coefficients[code, level] * compute_basis(precision)).sum(axis=-1)), -np.inf
        )
        return check_parameters(
            log_probabilities, is_valid, precision >= 0, precision <= 1, msg="a mode on the scale, 0 <= precision <= 1"
        )

    def dist(mode: Any, precision: Any, size: Any) -> Any:
        terms = coefficients[_encode_level(mode, n_levels)[0]] * compute_basis(precision)[..., np.newaxis, :]
        return pm.Categorical.dist(terms.sum(axis=-1), size=size) + 1

    def support_point(variable: Any, size: Any, mode: Any, precision: Any) -> Any:
        return pt.full_like(variable, mode)

    return {"dist": dist, "logp": logp, "support_point": support_point, "dtype": "int64", "class_name": "DSO"}


def _bind_scale(family_type: Any, n_levels: int, **options: Any) -> Callable[[int], Any]:
    """`ComponentDistribution.create_model`, for one column with the levels from 1 to `n_levels`."""
    levels = list(range(1, validate_integer("n_levels", n_levels, 2, MAX_LEVELS) + 1))
    model = family_type(levels, **options).bind(pd.DataFrame({"value": levels}), np.ones(n_levels))
    return lambda width: model


def _to_column(tensor: Any) -> Any:
    return tensor.astype("float64")[:, np.newaxis]


class CUBDistribution:
    """An ordinal answer from 1 to `n_levels`, with the `CUB` distribution.

    Parameters
    ----------
    feeling, uncertainty, shelter
        From 0 to 1, as in `Fit.params`. They may be tensors, and broadcast.
    shelter_level
        The level that gets the additional probability `shelter`.
    options
        Those of any PyMC distribution, such as ``observed``, ``shape`` and ``dims``.
    """

    def __new__(
        cls,
        name: str,
        feeling: Any,
        uncertainty: Any,
        n_levels: int,
        *,
        shelter: Any = None,
        shelter_level: int | None = None,
        **options: Any,
    ) -> Any:
        distribution, arguments = _define_cub(n_levels, shelter_level, feeling, uncertainty, shelter)
        return distribution.create_variable(name, *arguments, **options)

    @staticmethod
    def dist(
        feeling: Any,
        uncertainty: Any,
        n_levels: int,
        *,
        shelter: Any = None,
        shelter_level: int | None = None,
        **options: Any,
    ) -> Any:
        """The unnamed distribution, for ``pm.logp``, ``pm.draw`` and ``pm.Mixture``."""
        distribution, arguments = _define_cub(n_levels, shelter_level, feeling, uncertainty, shelter)
        return distribution.create_dist(*arguments, **options)


def _define_cub(n_levels: int, shelter_level: int | None, *arguments: Any) -> tuple[ComponentDistribution, Any]:
    if (arguments[2] is None) != (shelter_level is None):
        raise MixzooError(t"Give both {Argument('shelter')} and {Argument('shelter_level')}, or neither.")
    create_model = _bind_scale(CUB, n_levels, shelter=shelter_level)
    names = create_model(1).parameter_names
    distribution = ComponentDistribution(
        "CUB",
        ",".join(["()"] * len(names)) + "->()",
        create_model,
        lambda *rows: dict(zip(names, map(_to_column, rows), strict=True)),
        lambda *rows: pt.all([(x >= 0) & (x <= 1) for x in rows], axis=0),
        f"{', '.join(names)} from 0 to 1",
        n_levels,
    )
    return distribution, arguments[: len(names)]


class LatentGaussianDistribution:
    """An ordinal answer from 1 to `n_levels`: a normal variable, cut at thresholds as in `LatentGaussian`.

    Parameters
    ----------
    mean, sd
        Of the normal variable. They may be tensors, and broadcast.
    threshold
        `n_levels` - 1 increasing values on the last axis; by default 1.5, 2.5 and so on.
    options
        Those of any PyMC distribution, such as ``observed``, ``shape`` and ``dims``.
    """

    def __new__(cls, name: str, mean: Any, sd: Any, n_levels: int, *, threshold: Any = None, **options: Any) -> Any:
        distribution, threshold = _define_latent_gaussian(n_levels, threshold)
        return distribution.create_variable(name, mean, sd, threshold, **options)

    @staticmethod
    def dist(mean: Any, sd: Any, n_levels: int, *, threshold: Any = None, **options: Any) -> Any:
        """The unnamed distribution, for ``pm.logp``, ``pm.draw`` and ``pm.Mixture``."""
        distribution, threshold = _define_latent_gaussian(n_levels, threshold)
        return distribution.create_dist(mean, sd, threshold, **options)


def _define_latent_gaussian(n_levels: int, threshold: Any) -> tuple[ComponentDistribution, Any]:
    distribution = ComponentDistribution(
        "LatentGaussian",
        "(),(),(m)->()",
        _bind_scale(LatentGaussian, n_levels),
        lambda mean, sd, cuts: {"mean": _to_column(mean), "sd": _to_column(sd), "threshold": cuts.astype("float64")},
        lambda mean, sd, cuts: (abs(mean) < np.inf) & (sd > 0) & (pt.diff(cuts) >= 0).all(axis=1),
        "a finite mean, a positive sd and an increasing threshold",
        n_levels,
        lambda mean, sd, cuts: 1 + (cuts < mean[..., np.newaxis]).sum(axis=-1),
    )
    threshold = np.arange(1, n_levels) + 0.5 if threshold is None else threshold
    return distribution, _require_length("threshold", threshold, n_levels - 1)


def _require_length(name: str, values: Any, length: int) -> Any:
    """`values` as a tensor whose last axis has this `length`. If its length is unknown, the graph checks it."""
    tensor = pt.as_tensor(values)
    if tensor.ndim == 0 or tensor.type.shape[-1] not in (None, length):
        raise MixzooError(
            t"{Argument(name)} needs {length} values on its last axis, but has shape {tensor.type.shape}."
        )
    return pt.specify_shape(tensor, (*[None] * (tensor.ndim - 1), length))


class UnimodalMultinomialDistribution:
    """An ordinal answer from 1 to `n_levels`, with the `UnimodalMultinomial` distribution.

    Parameters
    ----------
    probability
        Of each level, on the last axis. Unless they rise and then fall, and sum to 1, the log-probability is -inf.
    options
        Those of any PyMC distribution, such as ``observed``, ``shape`` and ``dims``.
    """

    def __new__(cls, name: str, probability: Any, n_levels: int, **options: Any) -> Any:
        distribution = _define_unimodal(n_levels)
        return distribution.create_variable(name, _require_length("probability", probability, n_levels), **options)

    @staticmethod
    def dist(probability: Any, n_levels: int, **options: Any) -> Any:
        """The unnamed distribution, for ``pm.logp``, ``pm.draw`` and ``pm.Mixture``."""
        return _define_unimodal(n_levels).create_dist(_require_length("probability", probability, n_levels), **options)


def _define_unimodal(n_levels: int) -> ComponentDistribution:
    def is_valid(probability: Any) -> Any:
        steps = pt.diff(probability)
        has_valley = ((pt.cumsum(steps < -1e-12, axis=1) > 0) & (steps > 1e-12)).any(axis=1)
        return ~has_valley & (probability >= 0).all(axis=1) & pt.isclose(probability.sum(axis=1), 1)

    return ComponentDistribution(
        "UnimodalMultinomial",
        "(m)->()",
        _bind_scale(UnimodalMultinomial, n_levels),
        lambda probability: {"probability": probability.astype("float64")},
        is_valid,
        "a probability that is unimodal and sums to 1",
        n_levels,
        lambda probability: 1 + probability.argmax(axis=-1),
    )
