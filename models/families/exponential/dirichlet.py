"""Dirichlet priors for categories and their counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.models.component import EStep
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.priors import GibbsContext, Prior, Variable, compute_dirichlet_log_density, sample_scaled_gammas


@dataclass(frozen=True, eq=False)
class CategoricalPrior(Prior, tag="categorical.prior"):
    """Each column's probabilities are Dirichlet, with a `concentration` for each cell: a level of a column."""

    model: Any  # a CategoricalModel or a MultinomialModel
    concentration: Any = 1.0

    def get_hyperparameter_shape(self, name: str) -> tuple[int, ...]:
        return self.model.get_default_params()["probability"].shape

    def is_shared_hyperparameter(self, name: str) -> bool:
        return False

    def _get_spans(self) -> list[slice]:
        """The cells of each Dirichlet distribution."""
        return list(self.model.spans)

    def compute_log_prior(self, params: Params) -> Array:
        probabilities = params["probability"]
        concentrations = np.broadcast_to(self.concentration, probabilities.shape)
        terms = [
            compute_dirichlet_log_density(probabilities[..., s], concentrations[..., s]) for s in self._get_spans()
        ]
        return np.asarray(np.sum(terms, axis=(0, 2)))

    def _sample_posterior(self, counts: Array, rng: np.random.Generator) -> Params:
        gammas = sample_scaled_gammas(counts + self.concentration, rng)
        return {"probability": self.model.normalize_counts(gammas)}

    def sample_params(self, shape: tuple[int, int], rng: np.random.Generator) -> Params:
        n_cells = len(self.model.get_default_params()["probability"])
        return self._sample_posterior(np.zeros((*shape, n_cells)), rng)

    def sample_conditional(self, sweep: GibbsContext, statistics: Array, sizes: Array, previous: Params) -> Params:
        n_cells = previous["probability"].shape[2]
        return self._sample_posterior(statistics[..., :n_cells], sweep.rng)

    def get_variables(self, params: Params) -> dict[str, Variable]:
        return {"probability": Variable(tuple(self.get_coords()), params["probability"])}

    def get_coords(self) -> dict[str, Any]:
        columns = zip(self.model.columns, self.model.levels, strict=True)
        return {"cell": create_index(f"{name}={level}" for name, levels in columns for level in levels)}


class MultinomialPrior(CategoricalPrior, tag="multinomial.prior"):
    """One Dirichlet distribution over the columns."""

    def _get_spans(self) -> list[slice]:
        return [slice(None)]

    def create_e_step(self, sweep: GibbsContext, params: Params) -> EStep:
        return self.model.create_e_step(sweep.prepared_data, params, sweep.rng)

    def get_coords(self) -> dict[str, Any]:
        return {"column": create_index(self.model.columns)}
