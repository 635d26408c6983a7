"""Any component model of one level or one ranking as a PyMC distribution, whose parameters may differ by row."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import rv_size_is_none

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.unique_rows import find_unique_rows
from mixzoo.datasets.rankings.rankings import Rankings
from mixzoo.inference.pymc.numpy_op import NumPyOp, create_seed
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.component import LOG_ZERO


@dataclass(frozen=True, eq=False)
class ComponentDistribution:
    """Each row is a cluster of the model, so the E step gives its log-probability and the score its gradient.

    Attributes
    ----------
    signature
        That of the user's parameters and the value, as for `np.vectorize`. A value with a core axis is a ranking.
    create_model
        The component model for a number of items, or for 1 if the value is a level.
    to_params
        From the user's tensors (row, ...) to the model's parameters (row, ...). PyTensor differentiates it.
    is_valid
        From the user's tensors (row, ...) to a mask of the rows that meet `requirement`.
    """

    name: str
    signature: str
    create_model: Callable[[int], Any]
    to_params: Callable[..., dict[str, Any]]
    is_valid: Callable[..., Any]
    requirement: str
    n_levels: int | None = None  # None for a ranking
    get_support_point: Callable[..., Any] | None = None  # of the user's tensors; by default the first value

    def create_variable(self, name: str, *arguments: Any, **options: Any) -> Any:
        """Add a random variable to the current model. `options` are those of any PyMC distribution."""
        if allows_partial := isinstance(observed := options.get("observed"), Rankings):
            if observed.counts is not None or observed.presentation is not None:
                raise DataError(
                    f"{name!r} takes one ranking a row, with no counts and no presentation order.", parameter="observed"
                )
            options["observed"] = observed.codes.astype(np.int64)
        elif self.n_levels is not None:
            validate_levels(name, observed, self.n_levels)
        return pm.CustomDist(name, *arguments, **self._create_options(allows_partial), **options)

    def create_dist(self, *arguments: Any, **options: Any) -> Any:
        return pm.CustomDist.dist(*arguments, **self._create_options(False), **options)

    def _create_options(self, allows_partial: bool) -> dict[str, Any]:
        *core_ndims, value_ndim = (len(part.split(",")) if part else 0 for part in _split_signature(self.signature))

        def logp(value: Any, *arguments: Any) -> Any:
            shape, (values, *rows) = _flatten_to_rows([value, *arguments], [value_ndim, *core_ndims])
            params = self.to_params(*rows)
            kernel = _Kernel(self, tuple(params), allows_partial)
            op: Any = NumPyOp(kernel.compute_logp, [pt.dvector], kernel.compute_gradients, 2)
            values = values if value_ndim else values[:, np.newaxis]
            return op(values, self.is_valid(*rows), *params.values()).reshape(shape, ndim=len(shape))

        def dist(*arguments: Any) -> Any:
            *arguments, size = arguments  # type: ignore[assignment]
            shape, rows = _flatten_to_rows(arguments, core_ndims, None if rv_size_is_none(size) else size)
            params, width = self.to_params(*rows), rows[0].shape[-1] if value_ndim else pt.constant(1)
            op: Any = NumPyOp(_Kernel(self, tuple(params)).sample_values, [pt.lmatrix])
            values = op(create_seed(), width, self.is_valid(*rows), *params.values())
            return values.reshape((*shape, width) if value_ndim else shape, ndim=len(shape) + value_ndim)

        def support_point(variable: Any, size: Any, *arguments: Any) -> Any:
            if self.get_support_point is not None:
                return pt.full_like(variable, self.get_support_point(*arguments))
            return pt.full_like(variable, pt.arange(arguments[0].shape[-1]) + 1 if value_ndim else 1)

        functions = {"logp": logp, "dist": dist, "support_point": support_point}
        return functions | {"signature": self.signature, "dtype": "int64", "class_name": self.name}


@dataclass(frozen=True, eq=False)
class _Kernel:
    """The NumPy side of a distribution. `arrays` are the parameters `names`, with a leading row axis."""

    distribution: ComponentDistribution
    names: tuple[str, ...]
    allows_partial: bool = False

    def compute_logp(self, values: Array, is_valid: Array, *arrays: Array) -> list[Array]:
        logp = np.full(len(values), -np.inf)
        for model, prepared_data, params, rows, cases in self._iterate_values(values, is_valid, arrays):
            logp[rows] = model.create_e_step(prepared_data, params).compute_log_density(slice(0, 1))[0, cases, 0]
        return [np.where(logp < LOG_ZERO / 2, -np.inf, logp)]

    def compute_gradients(self, cotangent: Array, values: Array, is_valid: Array, *arrays: Array) -> list[Array]:
        gradients = {name: np.zeros(x.shape) for name, x in zip(self.names, arrays, strict=True) if x.dtype.kind == "f"}
        for model, prepared_data, params, rows, cases in self._iterate_values(values, is_valid, arrays):
            e_step, memberships = model.create_e_step(prepared_data, params), np.ones((1, cases.max() + 1, 1))
            e_step.accumulate_statistics(slice(0, 1), memberships)
            result = EStepResult(prepared_data, params, e_step.get_statistics(), memberships[..., 0], memberships)
            with np.errstate(all="ignore"):
                score = model.compute_score(result)
            for name, gradient in gradients.items():
                gradient[rows] = score[name][0, cases]
        return [(gradient.T * cotangent).T for gradient in gradients.values()]

    def sample_values(self, seed: Array, width: Array, is_valid: Array, *arrays: Array) -> list[Array]:
        if not is_valid.all():
            raise MixzooError(f"{self.distribution.name}Distribution needs {self.distribution.requirement}.")
        params, labels = self._select_cases(arrays, np.arange(len(is_valid)))
        model, rng = self.distribution.create_model(int(width)), np.random.default_rng(int(seed))
        return [model.sample_observations(params, labels, rng) + (self.distribution.n_levels is not None)]

    def _select_cases(self, arrays: tuple[Array, ...], rows: Array) -> tuple[Params, Array]:
        """The distinct parameters (case, ...) among `rows`, and the case of each row."""
        unique_indices, cases = find_unique_rows([array[rows].reshape(len(rows), -1) for array in arrays])
        return {name: array[rows[unique_indices]] for name, array in zip(self.names, arrays, strict=True)}, cases

    def _iterate_values(
        self, values: Array, is_valid: Array, arrays: tuple[Array, ...]
    ) -> Iterator[tuple[Any, Any, Params, Array, Array]]:
        """For each possible value: the model, its data, parameters (1, case, ...), the rows and their cases."""
        if (n_levels := self.distribution.n_levels) is not None:
            is_possible, values = np.isin(values[:, 0], np.arange(1, n_levels + 1)), values - 1
        else:
            is_possible = np.full(len(values), self.allows_partial) | (
                np.sort(values) == np.arange(1, values.shape[1] + 1)
            ).all(axis=1)
        if not len(rows := np.flatnonzero(is_possible & is_valid)):
            return
        model, codes = self.distribution.create_model(values.shape[1]), values[rows].astype(np.int16)
        unique_indices, inverse_indices = find_unique_rows([codes])
        groups = np.split(rows[np.argsort(inverse_indices)], np.cumsum(np.bincount(inverse_indices))[:-1])
        for row, equal_rows in zip(codes[unique_indices].tolist(), groups, strict=True):
            params, cases = self._select_cases(arrays, equal_rows)
            batch = {name: array[np.newaxis] for name, array in params.items()}
            yield model, _prepare_row(model, tuple(row), n_levels is None), batch, equal_rows, cases


@lru_cache(maxsize=8192)
def _prepare_row(model: Any, codes: tuple[int, ...], is_ranking: bool) -> Any:
    rows = np.array([codes], np.int16)
    # A ranking's encoder rejects a partial ranking that the model cannot evaluate.
    return model.prepare_data(model.encoder.encode(model.encoder.decode(rows)) if is_ranking else rows)


def _split_signature(signature: str) -> list[str]:
    return signature.replace("->", ",")[1:-1].split("),(")


def _flatten_to_rows(tensors: Any, core_ndims: list[int], size: Any = None) -> tuple[tuple[Any, ...], list[Any]]:
    """The batch shape, which is `size` or that of the broadcast `tensors`, and the tensors shaped (row, *core)."""
    pairs = [(tensor, tensor.ndim - ndim) for tensor, ndim in zip(map(pt.as_tensor, tensors), core_ndims, strict=True)]
    if size is None:
        size = pt.broadcast_shape(*(tensor[(..., *[0] * (tensor.ndim - ndim))] for tensor, ndim in pairs))
    shape, rows = tuple(size), []
    for tensor, batch_ndim in pairs:
        core_shape = tuple(tensor.shape)[batch_ndim:]
        rows.append(pt.broadcast_to(tensor, (*shape, *core_shape)).reshape((-1, *core_shape)))
    return shape, rows


def validate_levels(name: str, observed: Any, n_levels: int) -> None:
    """Raise `DataError` if `observed` is an array with a value that is neither missing nor from 1 to `n_levels`."""
    if not (isinstance(observed, list | tuple) or hasattr(observed, "__array__")):
        return
    values = np.atleast_1d(np.ma.filled(observed, 1))
    if (is_invalid := ~(np.isin(values, np.arange(1, n_levels + 1)) | (values != values))).any():
        index = tuple(np.argwhere(is_invalid)[0])
        raise DataError(
            f"{name!r} has {values[index]} in row {index[0]}; number the levels from 1 to {n_levels}.",
            column=name,
            row=int(index[0]),
            value=values[index],
        )
