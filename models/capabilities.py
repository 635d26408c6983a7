"""What a component model may offer beyond `ComponentModel`. The engine tests for these, never for a family.

A subclass withdraws an inherited capability by setting its method to None.
"""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.models.component import ComponentModel
from mixzoo.models.predictive_mixture import PredictiveMixture

if TYPE_CHECKING:
    from mixzoo.models.priors import Prior

# Maps a solution's memberships (cluster, row) to those of a new start, without changing its argument.
Perturbation = Callable[[Array, np.random.Generator], Array]
Refinement = Callable[[Array, int, Array | None], tuple[Array, float]]  # see `HasRefinement`


class EStepResult(NamedTuple):
    """An E step at `params`, all with a run axis. `memberships` (run, cluster, row) include the rows' weights."""

    prepared_data: Any
    params: Params
    statistics: Array
    sizes: Array
    memberships: Array


@runtime_checkable
class HasScore(Protocol):
    """A component model that has an analytic gradient."""

    def compute_score(self, e_step: EStepResult) -> Params:
        """The gradient of the log-likelihood in each continuous array of `e_step.params`, with that array's shape.

        By Fisher's identity it is the gradient of EM's expected log-likelihood, so it needs only the E step.
        Only its components along directions that respect the constraints are meaningful.
        """


@runtime_checkable
class HasPrior(Protocol):
    """A component model that defines its own prior."""

    def create_prior(self, rows: Array, counts: Array, fitted: Params, weights: Array) -> "Prior":  # noqa: UP037
        """A weak prior, scaled to the training `rows` and to clusters `fitted` with these mixing `weights`."""


class PriorHint(NamedTuple):
    """How a `GenericPrior` treats the unconstrained coordinates of one parameter.

    Its hyperparameters are ``<name>_location`` and ``<name>_scale``, in the units `offset` + `factor` * coordinate.
    `location` and `scale` replace the defaults from the pooled data, and are in the units of the coordinates.
    """

    name: str
    offset: Array | float = 0.0
    factor: Array | float = 1.0
    location: float | None = None
    scale: float | None = None


@runtime_checkable
class HasPriorHints(Protocol):
    """A component model that adjusts the generic prior."""

    def get_prior_hints(self) -> dict[str, PriorHint]:
        """Hints for any of the parameters in `parameter_specs`, used if the model has no prior of its own."""


@runtime_checkable
class HasUnidentifiedVariables(Protocol):
    """A component model that reports variables that a posterior omits."""

    def list_unidentified_variables(self) -> tuple[str, ...]:
        """The variables of `params_to_dataset` that have an arbitrary sign or order, and so no posterior summary."""


@runtime_checkable
class HasConditional(Protocol):
    """A component model that predicts one variable from the others."""

    def predict_conditional(self, rows: Array, params: Params, memberships: Array, column: int) -> PredictiveMixture:
        """The distribution of the variable at index `column`, which is missing in all `rows`, given the others."""


@runtime_checkable
class HasPredictors(Protocol):
    def replace_predictors(self, rows: Array, table: Any) -> Array:
        """Encoded `rows` with the predictors that `table`, which has a row for each, contains; and no responses."""

    def sample_responses(self, rows: Array, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        """A copy of `rows` with a new response for every observation whose predictors are known."""


@runtime_checkable
class HasDiagnostics(Protocol):
    def diagnose_fit(self, e_step: EStepResult) -> list[tuple[int | None, str]]:
        """What is wrong with the estimate of one run: the index of a cluster, or None for all, and a clause."""


@runtime_checkable
class HasDistances(Protocol):
    def compute_squared_distances(self, rows: Array, params: Params) -> Array:
        """The squared Mahalanobis distances (row, cluster) in each row's observed columns, to name outliers by."""


@runtime_checkable
class HasHeavyTails(Protocol):
    def get_degrees_of_freedom(self, params: Params) -> Array:
        """The degrees of freedom (cluster) of clusters that are t distributions."""


@runtime_checkable
class HasFunctions(Protocol):
    def evaluate_functions(self, params: Params, times: Any, derivative: int) -> xr.Dataset:
        """The parameters that are functions of time, or their derivatives, at `times`."""


@runtime_checkable
class HasNestedModels(Protocol):
    """A component model that contains smaller models."""

    def convert_nested_params(self, model: ComponentModel, params: Params) -> Params | None:
        """The `params` of another `model` as parameters of this one, or None if this one does not contain them."""


@runtime_checkable
class HasPlugInParams(Protocol):
    def count_plug_in_params(self) -> int:
        """The number of parameters that `Family.bind` estimated. They are in `count_params`, but not in `params`."""

    def list_plug_in_variables(self) -> tuple[str, ...]:
        """The variables of `params_to_dataset` that depend on those, and so have no standard errors."""


@runtime_checkable
class HasPenalty(Protocol):
    def compute_penalty(self, params: Params) -> Array:
        """For each run, a penalty that the M step includes. A unit costs what a parameter does in BIC: ln(n) / 2."""


@runtime_checkable
class HasIterationCost(Protocol):
    """A component model that estimates the cost of an EM iteration."""

    def estimate_iteration_cost(self, prepared_data: Any) -> float:
        """The cost of an iteration for one cluster, in rows of a small table. The default is the number of rows.

        Infinity means that exact EM is infeasible, and selects SEM on the augmented model.
        """


@runtime_checkable
class HasEmbeddings(Protocol):
    """A component model that supplies further initializations."""

    def compute_embeddings(self, rows: Array, counts: Array, n_clusters: int) -> dict[str, Array]:
        """Further kinds of start, by name: points (row, feature) whose k-means partition initializes a run."""


@runtime_checkable
class HasPerturbations(Protocol):
    """A component model that supplies further perturbation operators."""

    def get_perturbations(self) -> dict[str, Perturbation]:
        """Further perturbation operators for the search, by name."""


@runtime_checkable
class HasRefinement(Protocol):
    def create_refinement(self, rows: Array, counts: Array) -> Refinement:
        """For a model whose likelihood overfits: a local optimizer of partitions under a score that does not.

        It takes memberships (cluster, row), the number of clusters to merge them into, which is at least half as many,
        and the mask (cluster, row) of any known labels. It returns memberships and their score; higher is better.
        """


class DistinctiveTerms(NamedTuple):
    """The columns that distinguish each cluster most. The last three fields are shaped (cluster, rank)."""

    parameter_name: str
    terms: list[list[Hashable]]
    values: Array
    reference_values: Array  # the means over the clusters


@runtime_checkable
class HasDistinctiveTerms(Protocol):
    def find_distinctive_terms(self, params: Params, count: int) -> DistinctiveTerms:
        """The `count` columns for each cluster that tables and plots show, since there are too many to show all."""


@runtime_checkable
class HasSurrogate(Protocol):
    """A component model that has a cheaper surrogate model."""

    def get_surrogate_model(self) -> ComponentModel:
        """A cheaper model of the same encoded rows with similar clusters, to screen starts on; or itself."""


@runtime_checkable
class HasEstimatedLikelihood(Protocol):
    def get_screening_model(self) -> ComponentModel:
        """The same model with a quicker Monte Carlo estimate of its likelihood, precise enough to rank runs."""


@runtime_checkable
class HasLatentVariables(Protocol):
    def get_augmented_model(self, prepared_data: Any, rng: np.random.Generator) -> ComponentModel:
        """For SEM, a model with the same parameters whose E step samples the latent variables; or itself."""


@runtime_checkable
class HasAdaptiveDimension(Protocol):
    def with_fixed_dimension(self, rows: Array, counts: Array, n_clusters: int) -> ComponentModel:
        """The model with a fixed dimension in place of a rule, to find the clusters with; or itself."""

    def needs_fixed_dimension(self, rows: Array, counts: Array, n_clusters: int) -> bool:
        """Whether a search under the rule would favour partitions that merely raise the dimension."""


@runtime_checkable
class HasPseudoLikelihood(Protocol):
    def get_selection_model(self) -> ComponentModel:
        """A model with the same statistics and a true likelihood, which ranks the fits of this one."""
