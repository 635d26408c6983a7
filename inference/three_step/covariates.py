"""The structural model of covariates: a multinomial logit for the component."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import softmax

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, FitError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.inference.three_step.structural import Linearization, Quantity, sum_softmax_derivatives
from mixzoo.models.encoders.design_matrix import DesignMatrixEncoder
from mixzoo.models.solvers.glm import fit_multinomial_logit

MAX_NEWTON_STEPS = 100
GRADIENT_TOLERANCE = 1e-6  # for each unit of weight


@dataclass(frozen=True, eq=False)
class CovariateModel:
    """The parameters are the coefficients of the standardized `design`; those of the first component are 0."""

    encoder: DesignMatrixEncoder
    design: Array  # (1 + term, row)
    reference_index: int

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, weights: Array, reference_index: int) -> CovariateModel:
        if frame.empty:
            raise DataError(t"No fitted row has a value for all {Argument('covariates')}.")
        encoder = DesignMatrixEncoder.from_frame(frame, weights)
        return cls(encoder, np.ascontiguousarray(encoder.encode(frame).T), reference_index)

    @property
    def is_conditional(self) -> bool:
        return True

    @property
    def title(self) -> str:
        return f"Covariates {format_values(self.encoder.columns)}"

    def take(self, indices: Array) -> Self:
        return replace(self, design=self.design.take(indices, axis=1))

    def estimate_params(self, counts: Array, previous: Array | None = None) -> Array:
        params = np.zeros((len(counts), len(self.design))) if previous is None else previous.copy()
        counts = np.ascontiguousarray(counts * (counts.shape[1] / counts.sum()))
        for _ in range(MAX_NEWTON_STEPS):
            initial_params = params.copy()
            fit_multinomial_logit(self.design, counts[np.newaxis], params[np.newaxis], 0.0, 1)
            if previous is not None or np.array_equal(params, initial_params):
                break
        if previous is None:
            self._reject_unbounded_likelihood(params, counts)
        return params

    def _reject_unbounded_likelihood(self, params: Array, counts: Array) -> None:
        residuals = counts - softmax(params @ self.design, axis=0) * counts.sum(axis=0)
        if not abs(residuals @ self.design.T).max() < GRADIENT_TOLERANCE * counts.shape[1]:
            term = self.encoder.terms[np.ptp(params[:, 1:], axis=0).argmax()]
            raise FitError(
                t"The BCH weights of a cluster have a negative total at some values of covariate {term!r}, so the"
                t" log-odds have no finite estimate. Set {Argument('method')} to 'ml' or 'two-step', or merge levels.",
                column=term,
            )

    def compute_log_density(self, params: Array) -> Array:
        return np.asarray(params @ self.design)

    def linearize(self, params: Array, counts: Array) -> Linearization:
        probabilities = softmax(params @ self.design, axis=0)
        features = np.broadcast_to(self.design.T, (len(params), *self.design.T.shape))
        information = sum_softmax_derivatives(probabilities, counts.sum(axis=0), features, features)
        return Linearization(features, probabilities, features, information, np.arange(params.size) >= params.shape[1])

    def describe_misfit(self, params: Array, counts: Array) -> str:
        return ""

    def list_quantities(self, params: Array) -> list[Quantity]:
        encoder, contrasts = self.encoder, np.eye(len(params))
        contrasts[:, self.reference_index] -= 1
        to_original_units = np.diag(np.r_[1, 1 / encoder.scale])
        to_original_units[0, 1:] = -encoder.location / encoder.scale
        term_counts = {name: len(levels) - 1 for name, levels in encoder.levels.items()}
        variables = [str(name) for name in encoder.columns for _ in range(term_counts.get(name, 1))]
        terms = zip(["intercept", *encoder.terms], to_original_units, [None, *variables], strict=True)
        return [
            Quantity("coefficient", str(term), contrasts @ params @ row, np.kron(contrasts, row), tested_variable=name)
            for term, row, name in terms
        ]
