"""The inputs of both Bayesian engines: the data, the priors and the maximum-likelihood optima."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations, zip_longest
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import FitError, MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Advice, Argument
from mixzoo.datasets.weights import SurveyDesign
from mixzoo.inference.bayes.draws import Draws
from mixzoo.inference.bayes.gibbs import GibbsChains
from mixzoo.inference.em.em import EM
from mixzoo.inference.em.runs import Runs
from mixzoo.inference.em.steps import run_e_step
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.groups.search import has_grouped_params, search_groups
from mixzoo.inference.inputs import Inputs
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.search.multistart import Search
from mixzoo.inference.selection.automatic import infer_mixture
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.generic_prior import create_default_prior
from mixzoo.models.mixture import Mixture
from mixzoo.models.parameters.batch import ParameterBatch
from mixzoo.models.parameters.labels import validate_parameter
from mixzoo.models.priors import Prior
from mixzoo.models.weights_prior import MixingWeightsPrior

OPTIMUM_LOGLIK_RANGE = 5.0  # chains start from the optima within this log-likelihood of the best
MAX_SEARCH_CLUSTERS = 12  # without labels, further clusters start as copies
# Initial values are overdispersed by a few iterations on the likelihood raised to this power.
TEMPERING_EXPONENT = 0.4
TEMPERED_ITERATIONS = 6
USE_FIT_ADVICE = t"fit it by maximum likelihood with {Advice('mz.fit', 'mixzoo fit')}"


@dataclass(frozen=True, eq=False)
class SamplingSetup:
    training_data: EncodedData
    weighted_data: WeightedData
    priors: tuple[Prior, ...]
    concentration: float | Array  # an array has a value for each cluster
    optima: ParameterBatch  # the best first
    prior_overrides: Any = None  # the user's `priors` argument, with arrays as lists

    @classmethod
    def from_data(
        cls,
        model: Mixture,
        data: Any,
        priors: Mapping[Any, Any] | None = None,
        concentration: Any = 1.0,
        sample_weight: Any = None,
        labels: Any = None,
        design: SurveyDesign | None = None,
        covariates: Any = None,
        groups: Any = None,
        invariant: Any = True,
    ) -> SamplingSetup:
        if not isinstance(model, Mixture):
            raise MixzooError(
                f"model must be a Mixture, such as mz.Mixture(mz.DSO(), n_clusters=3), not {model!r}.",
                parameter="model",
                value=model,
            )
        inputs = Inputs.read(data, sample_weight, labels, covariates, design, groups, invariant, [model])
        training_data = EncodedData.from_inputs(infer_mixture(model, inputs, [model.n_clusters], True), inputs)
        return cls.from_encoded_data(training_data, model.n_clusters, priors, concentration)

    @classmethod
    def from_encoded_data(
        cls,
        training_data: EncodedData,
        n_clusters: int,
        priors: Mapping[Any, Any] | None = None,
        concentration: Any = 1.0,
    ) -> SamplingSetup:
        concentration = _validate_concentration(concentration, n_clusters)
        mixture, training_data = training_data.mixture, training_data.with_dense_rows()
        if training_data.structure is not None:
            raise MixzooError(
                t"A posterior would ignore the strata and primary sampling units, and be too narrow; {USE_FIT_ADVICE}.",
                parameter="design",
            )
        # Bypass the check of `n_clusters`: a posterior exists even with more clusters than rows.
        weighted_data = replace(
            training_data.to_weighted_data(1, training_data.get_label_constraints(n_clusters)), n_clusters=n_clusters
        )
        with numeric_context():
            # If a family has no prior, this raises before the search is run.
            _create_default_priors(mixture, weighted_data, weighted_data.blocks.get_default_params(1, 1).take(0))
            if np.isinf(weighted_data.iteration_cost):
                raise MixzooError(
                    t"{mixture.name} can be sampled only where its likelihood is exact; {USE_FIT_ADVICE}."
                )
            optima = _find_optima(weighted_data)
            default_priors = _create_default_priors(mixture, weighted_data, optima.take(0))
        block_priors = _override_hyperparameters(default_priors, weighted_data.blocks.block_names, priors or {})
        for prior in block_priors:
            prior.validate_cluster_count(n_clusters)
        pairs = zip(block_priors, optima.block_params, strict=True)
        weights_prior = MixingWeightsPrior.from_priors(concentration, block_priors, weighted_data.blocks)
        optima = weights_prior.create_batch(
            optima.weights, [prior.project_to_support(params) for prior, params in pairs]
        )
        optima = _order_by_prior(optima, weights_prior, block_priors, weighted_data)
        return cls(training_data, weighted_data, block_priors, concentration, optima, priors and _to_lists(priors))

    @property
    def weights_prior(self) -> MixingWeightsPrior:
        return MixingWeightsPrior.from_priors(self.concentration, self.priors, self.weighted_data.blocks)

    def sample_initial_params(self, n_chains: int, rng: np.random.Generator) -> ParameterBatch:
        """Cycle through the optima, then disperse every chain but the first on a tempered posterior."""
        param_batch = self.optima.take(np.arange(n_chains) % len(self.optima))
        tempered_data = replace(self.weighted_data, counts=self.weighted_data.counts * TEMPERING_EXPONENT)
        chains = GibbsChains(self.priors, self.concentration, param_batch, rng)
        with numeric_context():
            chains, _ = chains.sample_trace(tempered_data, TEMPERED_ITERATIONS, thin=1, is_tuning=True)
        return chains.param_batch.put([0], param_batch.take([0]))

    def create_draws(
        self, param_batch: ParameterBatch, n_chains: int, sample_stats: dict[str, Array], settings: dict[str, Any]
    ) -> Draws:
        """Package an engine's output, adding the log-likelihood to `sample_stats` if it is absent."""
        if "loglik" not in sample_stats:
            batches = np.array_split(np.arange(len(param_batch)), 1 + len(param_batch) // 32)
            with numeric_context():
                logliks = [run_e_step(self.weighted_data, param_batch.take(indices)).loglik for indices in batches]
            sample_stats = sample_stats | {"loglik": np.concatenate(logliks)}
        n_clusters, design, counts = (
            self.weighted_data.n_clusters,
            self.weighted_data.rows[-1],
            self.weighted_data.counts,
        )
        param_batch = self.weights_prior.average_weights(param_batch, design, counts)
        return Draws(
            replace(self.training_data.mixture, n_clusters=n_clusters),
            self.weighted_data.blocks,
            self.priors,
            self.concentration,
            self.training_data.get_cluster_names(n_clusters),
            n_chains,
            param_batch,
            sample_stats,
            settings,
            self.training_data,
        )


def _validate_concentration(concentration: Any, n_clusters: int) -> float | Array:
    shape = (n_clusters,) if np.iterable(concentration) else ()
    values = validate_parameter("concentration", concentration, shape, 1e-4)
    return values if shape else float(values)


def _create_default_priors(mixture: Mixture, weighted_data: WeightedData, fitted: ParameterBatch) -> list[Prior]:
    """The prior of each block, scaled to the data and to the parameters `fitted`, which have no run axis."""
    triples = zip(weighted_data.blocks.models, weighted_data.rows, fitted.block_params, strict=True)
    weights = fitted.weights / fitted.weights.sum()  # the sum is below 1 if there is noise
    return [create_default_prior(m, rows, weighted_data.counts, params, weights) for m, rows, params in triples]


def _find_optima(weighted_data: WeightedData) -> ParameterBatch:
    """The best local optima. The seed is fixed, so that the priors scaled to them depend only on the data.

    If maximum likelihood fails for `n_clusters`, fewer clusters are fitted and repeated.
    """
    n_clusters = weighted_data.n_clusters
    max_count = min(
        n_clusters, len(weighted_data), MAX_SEARCH_CLUSTERS if weighted_data.label_constraints is None else n_clusters
    )
    for count in range(max_count, 0, -1):
        search_data = (
            weighted_data if count == n_clusters else replace(weighted_data, n_clusters=count, label_constraints=None)
        )
        runs = _search_optima(search_data)
        if np.isfinite(runs.best_objective):
            # Runs with the same likelihood can still differ in their parameters, so ties are included too.
            top_runs = runs.take(runs.get_best_indices(8, -1e-300))
            distinct_runs = runs.take(runs.get_best_indices(3, 1e-3))
            optima = [
                distinct_runs.param_batch.take(distinct_runs.objective > runs.best_objective - OPTIMUM_LOGLIK_RANGE),
                top_runs.param_batch.take(top_runs.objective > runs.best_objective - 1e-3),
            ]
            return ParameterBatch.join(optima).repeat_clusters(n_clusters)
    return weighted_data.blocks.get_default_params(1, n_clusters)


def _order_by_prior(
    optima: ParameterBatch, weights_prior: MixingWeightsPrior, priors: tuple[Prior, ...], weighted_data: WeightedData
) -> ParameterBatch:
    """Swap clusters while that raises the prior density. A chain seldom leaves the labelling in which it starts."""
    block_indices = [index for index, prior in enumerate(priors) if not prior.is_exchangeable]
    if weights_prior.is_exchangeable and not block_indices:
        return optima

    def compute_log_prior(batch: ParameterBatch) -> Array:
        terms = [priors[index].compute_log_prior(batch.block_params[index]) for index in block_indices]
        return np.asarray(weights_prior.compute_log_prior(batch) + sum(terms))

    n_clusters, constraints = weighted_data.n_clusters, weighted_data.label_constraints
    classes = np.zeros(n_clusters) if constraints is None else constraints.group_clusters()
    pairs = [[i, j] for i, j in combinations(range(n_clusters), 2) if classes[i] == classes[j]]
    is_improving = True
    while is_improving:
        is_improving = False
        for pair in pairs:
            order = np.arange(n_clusters)
            order[pair] = pair[::-1]
            swapped = optima.reorder(order[np.newaxis])
            if (is_better := compute_log_prior(swapped) > compute_log_prior(optima) + 1e-9).any():
                optima, is_improving = optima.put(is_better, swapped.take(is_better)), True
    return optima


def _search_optima(weighted_data: WeightedData) -> Runs:
    search, rng = Search(EM(max_iter=300, tol=1e-3)), np.random.default_rng(0)
    if has_grouped_params(weighted_data):
        with suppress(FitError):  # a posterior exists even if a group is too small for maximum likelihood
            return search_groups(search, weighted_data, rng)
    return search.run(weighted_data, rng)


def _to_lists(values: Any) -> Any:
    if isinstance(values, Mapping):
        return {key: _to_lists(value) for key, value in values.items()}
    return np.asarray(values).tolist()


def _override_hyperparameters(
    priors: list[Prior], block_names: tuple[Hashable, ...] | None, overrides: Mapping[Any, Any]
) -> tuple[Prior, ...]:
    """Apply a top-level override to every prior with that hyperparameter, and a nested mapping to the named block."""
    if not isinstance(overrides, Mapping):
        raise MixzooError(
            t"{Argument('priors')} must map hyperparameter names to values, not be {overrides!r}.", value=overrides
        )
    valid_names = {name for prior in priors for name in prior.hyperparameters}
    block_overrides = {key: value for key, value in overrides.items() if isinstance(value, Mapping)}
    global_overrides = {key: value for key, value in overrides.items() if key not in block_overrides}
    if unknown_keys := (global_overrides.keys() - valid_names) | (block_overrides.keys() - set(block_names or ())):
        raise MixzooError(
            t"{Argument('priors')} has the unknown key {format_values(unknown_keys)};"
            t" the hyperparameters are {format_values(sorted(valid_names), 30)}."
        )
    results = []
    for block_name, prior in zip_longest(block_names or [None], priors):
        values = {name: global_overrides[name] for name in prior.hyperparameters if name in global_overrides}
        results.append(prior.override_hyperparameters(values | dict(block_overrides.get(block_name, {}))))
    return tuple(results)
