"""The design matrix of a formula's terms, with its levels and transforms fixed on the training data."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.formatting import to_python_scalar
from mixzoo.core.serialization import Saveable
from mixzoo.datasets.tables.frames import create_cell_error
from mixzoo.models.families.regression.formula import ELEMENTWISE_TRANSFORMS, Term, list_columns


@cache
def _create_context() -> dict[str, Any]:
    """The transforms that formulaic lacks, and a spline that extends beyond the training range, as R's does."""
    from formulaic.transforms import basis_spline, stateful_transform

    @stateful_transform
    def evaluate_spline(
        values: Any, *arguments: Any, _state: Any, extrapolation: str = "extend", **options: Any
    ) -> Any:
        return basis_spline(values, *arguments, _state=_state, extrapolation=extrapolation, **options)

    elementwise = {name: getattr(np, name) for name in ELEMENTWISE_TRANSFORMS}
    return elementwise | {"offset": lambda values: values, "bs": evaluate_spline}


@dataclass(frozen=True, eq=False)
class Design(Saveable, tag="regression.design"):
    """It holds only plain values. Its expressions are checked again whenever they are about to be evaluated.

    Attributes
    ----------
    names, term_indices
        The name of each column of the matrix, and the index of its term.
    transform_state, categories
        By factor: what a transform such as `bs` learned, and the levels of a categorical one.
    """

    terms: tuple[Term, ...]
    names: tuple[str, ...]
    term_indices: tuple[int, ...]
    transform_state: dict[str, Any]
    categories: dict[str, list[Hashable]]

    @classmethod
    def from_frame(cls, terms: tuple[Term, ...], frame: pd.DataFrame) -> tuple[Design, Array]:
        """The design, and its matrix for `frame`, which has no missing value."""
        unfitted = cls(terms, (), (), {}, {})
        if unfitted._is_identity(frame):
            design = cls(
                terms, tuple(term[0][0] if term else "intercept" for term in terms), tuple(range(len(terms))), {}, {}
            )
            return design, design.evaluate(frame)
        matrix = unfitted._materialize(frame)
        spec = matrix.model_spec
        design = cls(
            terms,
            tuple("intercept" if name == "Intercept" else str(name) for name in spec.column_names),
            tuple(index for index, columns in enumerate(spec.term_indices.values()) for _ in columns),
            _to_plain_values(spec.transform_state),
            {
                code: _to_plain_values(list(state["categories"]))
                for code, (_, state) in spec.encoder_state.items()
                if "categories" in state
            },
        )
        return design, design._check_finite(np.asarray(matrix, float), frame)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return list_columns(self.terms)

    def evaluate(self, frame: pd.DataFrame) -> Array:
        """The matrix (row, name) for `frame`, which has no missing value."""
        if len(frame) == 0:
            return np.empty((0, len(self.names)))
        if self._is_identity(frame):
            columns = [frame[term[0][0]].to_numpy(float) if term else np.ones(len(frame)) for term in self.terms]
            return np.reshape(columns, (len(columns), len(frame))).T
        return self._check_finite(np.asarray(self._materialize(frame), float), frame)

    def _is_identity(self, frame: pd.DataFrame) -> bool:
        """Whether each term is the intercept or a numeric column, so that nothing needs to be evaluated."""
        return all(
            not term or (len(term) == 1 and not term[0][1] and frame[term[0][0]].dtype.kind == "f")
            for term in self.terms
        )

    def _materialize(self, frame: pd.DataFrame) -> Any:
        import formulaic
        from formulaic.errors import FormulaicError
        from formulaic.parser.types import Factor

        def create_term(term: Term) -> Any:
            factors = [Factor(code, eval_method="python" if is_code else "lookup") for code, is_code in term]
            return formulaic.parser.types.Term(factors or [Factor("1", eval_method="literal")])

        inputs = frame[list(self.columns)]  # listing the columns checks every expression
        spec = formulaic.ModelSpec(
            formulaic.Formula([create_term(term) for term in self.terms], _ordering="none"),
            output="numpy",
            na_action="ignore",
            transform_state=_to_plain_values(self.transform_state),
            encoder_state={code: (Factor.Kind.CATEGORICAL, {"categories": v}) for code, v in self.categories.items()},
        )
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                return spec.get_model_matrix(inputs, context=_create_context())
        except (FormulaicError, ValueError, TypeError) as error:
            raise DataError(f"The formula cannot be evaluated on these data: {error}", parameter="formula") from None

    def _check_finite(self, matrix: Array, frame: pd.DataFrame) -> Array:
        if (is_invalid := ~np.isfinite(matrix)).any():
            index = is_invalid.any(axis=0).argmax()
            column = frame[list_columns((self.terms[self.term_indices[index]],))[0]]
            raise create_cell_error(column, is_invalid[:, index], f"gives no finite value of {self.names[index]}.")
        return matrix


def _to_plain_values(value: Any) -> Any:
    """A deep copy with Python numbers in place of NumPy's."""
    if isinstance(value, dict):
        return {key: _to_plain_values(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_to_plain_values(entry) for entry in value]
    return value.copy() if isinstance(value, np.ndarray) else to_python_scalar(value)
