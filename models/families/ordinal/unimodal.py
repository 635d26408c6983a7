"""A multinomial distribution on an ordinal scale, constrained to be unimodal."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Argument
from mixzoo.models.component import ComponentModel, MStepOptions
from mixzoo.models.families.exponential.categorical import Categorical, CategoricalModel
from mixzoo.models.families.levels import LevelModel
from mixzoo.models.families.ordinal.family import OrdinalFamily, label_modes
from mixzoo.models.families.ordinal.unimodal_kernels import fit_unimodal
from mixzoo.models.families.ordinal.unimodal_prior import UnimodalPrior
from mixzoo.models.priors import Prior


@dataclass(frozen=True, repr=False)
class UnimodalMultinomial(OrdinalFamily, tag="unimodal"):
    """Each level has a free `probability`, which does not increase with the distance from a `mode` (μ) on either side.

    So p(1) ≤ ... ≤ p(μ) ≥ ... ≥ p(m). Columns are independent within a cluster.

    Parameters
    ----------
    levels
        As for `DSO`.
    """

    description = "ordinal answers, with free probabilities around one mode"

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        columns, levels = self._find_scales(data, weights)
        return UnimodalMultinomialModel(columns, levels, (True,) * len(columns))

    def declare(  # type: ignore[override]
        self, *, probability: Any, columns: Sequence[Hashable] | None = None
    ) -> tuple[ComponentModel, Params]:
        """`probability` is shaped (cluster, column, level), with NaN after a column's last level."""
        categorical_model, params = Categorical(self.levels).declare(probability=probability, columns=columns)
        names = categorical_model.encoder.variables
        model = UnimodalMultinomialModel(names, self._get_declared_levels(names), (True,) * len(names))
        if len(violations := np.argwhere(model.find_violations(params["probability"]))):
            cluster, cell = violations[0]
            name = names[np.searchsorted(np.cumsum(model.n_levels), cell, "right")]
            raise MixzooError(
                t"{Argument('probability')} must be unimodal, but is not in cluster {cluster}, column {name!r}.",
                column=name,
            )
        return model, params


class UnimodalMultinomialModel(CategoricalModel, tag="unimodal.model"):
    is_ordered = True
    compute_initialization_features = LevelModel.compute_initialization_features
    is_fitted_statistic = LevelModel.is_fitted_statistic

    def create_prior(self, rows: Array, counts: Array, fitted: Params, weights: Array) -> Prior:
        return UnimodalPrior(self)

    def project_unimodal(self, proportions: Array) -> Array:
        """The maximum-likelihood unimodal distribution for observed `proportions` (..., cell)."""
        fitted = np.array(proportions, order="C")
        fit_unimodal(fitted.reshape(-1, proportions.shape[-1]), self.n_levels)
        return fitted

    def find_violations(self, probabilities: Array) -> Array:
        """A mask of the cells of `probabilities` that the unimodality constraint would change."""
        return abs(self.project_unimodal(probabilities) - probabilities) > 1e-7

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        unconstrained = super().run_m_step(prepared_data, statistics, sizes, previous, options)
        return {"probability": self.project_unimodal(unconstrained["probability"])}

    def convert_nested_params(self, model: ComponentModel, params: Params) -> Params | None:
        unconstrained = super().convert_nested_params(model, params)
        if unconstrained is None or self.find_violations(unconstrained["probability"]).any():
            return None
        return unconstrained

    def label_reported_params(self, params: Params) -> dict[Hashable, Any]:
        modes = np.column_stack([params["probability"][:, span].argmax(axis=1) for span in self.spans])
        return {"mode": label_modes(self, modes)}
