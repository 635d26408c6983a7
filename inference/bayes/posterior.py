"""Memberships, predictions and summaries from posterior draws."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Argument
from mixzoo.core.serialization import Saveable
from mixzoo.core.validation import RandomState, create_rng, validate_integer
from mixzoo.inference.bayes.arviz_data import from_arviz, select_variable, to_arviz
from mixzoo.inference.bayes.arviz_files import write_draws
from mixzoo.inference.bayes.diagnostics import compute_diagnostics
from mixzoo.inference.bayes.draws import Draws, iterate_memberships
from mixzoo.inference.bayes.loo import compute_pointwise_loo, summarize_loo
from mixzoo.inference.clustered import Clustered, label_rows
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.summary import Summarized, Summary, format_table_head
from mixzoo.inference.uncertainty import predictive_checks as checks
from mixzoo.inference.uncertainty.intervals import summarize_draws
from mixzoo.models.component import LOG_ZERO
from mixzoo.models.distribution import Distribution
from mixzoo.models.parameters.labels import create_index

MAX_COCLUSTERING_ROWS = 10_000


@dataclass(eq=False, repr=False)
class Posterior(Summarized, Clustered, Saveable, tag="posterior"):
    """The result of `sample` as a mixture model. Memberships and predictions are averaged over the draws."""

    draws: Any

    def __post_init__(self) -> None:
        self.draws = self.draws if isinstance(self.draws, Draws) else from_arviz(self.draws)
        self.model, self.blocks, self.clusters = self.draws.mixture, self.draws.blocks, self.draws.clusters
        self.index, self.sample_weight = self.draws.training_data.index, self.draws.training_data.weights

    @classmethod
    def from_pymc(cls, trace: Any, pymc_model: Any, *, name: str | None = None, relabel: bool = True) -> Posterior:
        """The mixture that `to_pymc` added to `pymc_model`, from the `trace` of ``pm.sample`` or nutpie.

        If the model has several mixtures, `name` is that of the observed variable of one.
        """
        from mixzoo.inference.pymc.trace import import_trace

        return cls(import_trace(trace, pymc_model, name, relabel))

    @property
    def priors(self) -> dict[str, Any]:
        """The hyperparameters that were used, in the data's units."""
        return self.draws.get_hyperparameters()

    @cached_property
    def memberships(self) -> Array:  # type: ignore[override]
        """The probability of each cluster for each training row, shaped (row, cluster). Any noise is a last column."""
        batches = iterate_memberships(self.draws.create_weighted_data(), self.draws.param_batch)
        total = sum(memberships.sum(axis=0) for memberships, _ in batches)
        return self.blocks.get_component_weights(np.asarray(total).T / len(self.draws.param_batch))

    def coclustering(self, rows: Any = None) -> pd.DataFrame:
        """The probability that two training rows are in the same cluster, for all rows or the row labels `rows`."""
        indices = np.arange(len(self.index)) if rows is None else self.index.get_indexer_for(rows)
        if (indices < 0).any() or len(indices) > MAX_COCLUSTERING_ROWS:
            raise MixzooError(
                t"{Argument('rows')} must list the labels of at most {MAX_COCLUSTERING_ROWS:,} training rows."
            )
        weighted_data = self.draws.create_weighted_data().take(indices, np.ones(len(indices)))
        param_batch = self.draws.select_evenly_spaced(1000)
        probabilities = np.zeros((len(indices), len(indices)))
        for memberships, _ in iterate_memberships(weighted_data, param_batch):
            flattened = memberships.reshape(-1, len(indices))
            probabilities += flattened.T @ flattened / len(param_batch)
        np.fill_diagonal(probabilities, 1)
        return pd.DataFrame(probabilities, self.index[indices], self.index[indices])

    @property
    def probabilities(self) -> xr.Dataset:
        """The posterior probability of each mode and central ordering."""
        pairs = zip(self.draws.priors, self.draws.param_batch.block_params, strict=True)
        block_datasets = [prior.compute_discrete_probabilities(params) for prior, params in pairs]
        has_discrete_params = any(dataset is not None for dataset in block_datasets)
        dataset = self.blocks.params_to_dataset(block_datasets) if has_discrete_params else xr.Dataset()
        return dataset.assign_coords(cluster=create_index(self.clusters))

    @property
    def n_occupied(self) -> pd.Series:
        """The posterior probability of each number of non-empty clusters."""
        counts = self.draws.sample_stats.get("n_occupied")
        if counts is None:  # NUTS marginalizes the labels, so sample them here
            rng, weighted_data = np.random.default_rng(0), self.draws.create_unique_data()
            frequencies = np.ceil(weighted_data.counts).astype(int)
            sizes = [
                rng.multinomial(frequencies, self.blocks.get_component_weights(memberships.mT)).sum(axis=1)
                for memberships, _ in iterate_memberships(weighted_data, self.draws.param_batch)
            ]
            counts = (np.vstack(sizes)[:, : len(self.clusters)] > 0).sum(axis=1)
        return pd.Series(counts, name="n_occupied").value_counts(normalize=True).sort_index().rename("probability")

    def _compute_log_joint(self, data: Any, covariates: Any, groups: Any) -> Array:
        """The log posterior predictive density of each row jointly with each component, shaped (component, row)."""
        data, _, covariates, groups = self.blocks.align(data, covariates, groups)
        weighted_data = self.draws.create_weighted_data(self.blocks.encode(data, covariates, groups))
        log_total = np.array(-np.inf)
        for memberships, logp in iterate_memberships(weighted_data, self.draws.param_batch):
            max_logp, components = logp.max(axis=0), self.blocks.get_component_weights(memberships.mT)
            scaled_sum = np.einsum("sik,si->ki", components, np.exp(logp - max_logp))
            log_total = np.logaddexp(log_total, max_logp + np.log(scaled_sum + 1e-300))
        return np.asarray(log_total - np.log(len(self.draws.param_batch)))

    def logp(self, data: Any, *, covariates: Any = None, groups: Any = None) -> Array:
        """The log posterior predictive density of each row."""
        logp = np.logaddexp.reduce(self._compute_log_joint(data, covariates, groups))
        return np.where(logp < LOG_ZERO / 2, -np.inf, logp)

    def predict_proba(self, data: Any, *, covariates: Any = None, groups: Any = None) -> Array:
        """The probability of each cluster for each new row, shaped (row, cluster). Any noise is a last column."""
        log_joint = self._compute_log_joint(data, covariates, groups)
        unnormalized = np.exp(log_joint - log_joint.max(axis=0))
        return np.asarray(unnormalized / unnormalized.sum(axis=0)).T

    def predict(self, data: Any, *, covariates: Any = None, groups: Any = None) -> Array:
        """The most probable cluster of each new row, or -1 for noise."""
        return label_rows(self.clusters, self.predict_proba(data, covariates=covariates, groups=groups))

    def prior_proba(self, covariates: Any = None, *, groups: Any = None) -> Array:
        """Each cluster's probability (row, cluster) given the covariates and groups alone, then any noise's."""
        design, param_batch = self.blocks.encode_design(covariates, groups), self.draws.select_evenly_spaced(1000)
        draws = map(param_batch.take, range(len(param_batch)))
        total = sum(np.exp(self.blocks.compute_log_weights((design,), draw)) for draw in draws)
        return self.blocks.get_component_weights(np.asarray(total) / len(param_batch))

    def predictive(self, draws: int = 100) -> Distribution:
        """The posterior predictive distribution, as one mixture of the clusters of `draws` evenly spaced draws."""
        param_batch, blocks = self.draws.select_evenly_spaced(validate_integer("draws", draws, 1)), self.blocks
        if (weight_model := blocks.weight_model) is not None:
            blocks = replace(blocks, models=(*blocks.models[:-1], replace(weight_model, draw_count=len(param_batch))))
        param_batch = self.draws.weights_prior.create_batch(
            param_batch.weights / len(param_batch), param_batch.block_params
        )
        pooled = param_batch.merge_leading_axes().take(np.newaxis)
        return Distribution(blocks, pooled, tuple(range(pooled.weights.size)))

    def simulate(self, n: int, random_state: RandomState = None, *, covariates: Any = None, groups: Any = None) -> Any:
        """`n` rows from the posterior predictive distribution. The other arguments are those of `Fit.simulate`."""
        return self.predictive(1000).simulate(n, random_state, covariates=covariates, groups=groups)

    def impute(self, data: Any, *, covariates: Any = None, groups: Any = None) -> Any:
        """A copy of `data` with each missing value replaced by its posterior prediction."""
        return self.predictive(50).impute(data, covariates=covariates, groups=groups)

    def check(self, draws: int = 200, random_state: RandomState = None) -> pd.DataFrame:
        """Posterior predictive checks: statistics of the data against replicates with the same missing values."""
        rng = create_rng(random_state)
        weighted_data = self.draws.create_unique_data().expand_rows(checks.MAX_REPLICATE_ROWS)
        param_batch = self.draws.select_evenly_spaced(validate_integer("draws", draws, 2))
        with numeric_context():
            replicates = [
                checks.compute_check_statistics(weighted_data.simulate_replicate(param_batch.take(draw), rng))
                for draw in range(len(param_batch))
            ]
            observed = checks.compute_check_statistics(weighted_data)
        values = np.array([list(statistics.values()) for statistics in (observed, *replicates)])
        return checks.compare_with_replicates(list(observed), values[0], values[1:]).dropna(subset="observed")

    @cached_property
    def pointwise_loo(self) -> Array:
        return compute_pointwise_loo(self.draws)

    def loo(self) -> pd.Series:
        """PSIS-LOO: `elpd` (higher is better), its `se`, `p_loo`, and the number of rows with Pareto k above 0.7."""
        training_data = self.draws.training_data
        return summarize_loo(self.pointwise_loo, training_data.unique_rows.counts, training_data.sum_squared_weights())

    @property
    def best_draw(self) -> Distribution:
        """The draw of highest likelihood."""
        best_index = self.draws.sample_stats["loglik"].argmax()
        return Distribution(self.blocks, self.draws.param_batch.take([best_index]), self.clusters)

    @property
    def intervals(self) -> pd.DataFrame:
        """The posterior mean, standard deviation and central 95% interval of each continuous parameter."""
        coords, tables = self.draws.get_coords(), {}
        for name, (dims, values, is_discrete) in self.draws.get_variables().items():
            if not is_discrete:
                labels = [coords[dim] for dim in ("cluster", *dims)]
                tables[name] = summarize_draws(values.reshape(-1, *values.shape[2:]), labels)
        return pd.concat(tables, names=["parameter"])

    def summary(self) -> Summary:
        """The model, the convergence diagnostics and the parameter estimates."""
        draws, diagnostics = self.draws, compute_diagnostics(self.draws, is_relabelled=True)
        mixing = f"largest R-hat {diagnostics.rhat:.3f}, smallest bulk ESS {diagnostics.ess:.0f}"
        notes = [draws.training_data.describe_weights(), None if diagnostics.is_converged else diagnostics.message]
        return Summary(
            f"Bayesian {self.model.name} mixture of {len(self.clusters)} on {self.sample_weight.sum():,.12g} rows",
            f"{len(draws.param_batch):,} draws from {draws.n_chains} chains by {draws.settings['engine']}; {mixing}",
            *filter(None, notes),
            *format_table_head(self.intervals, "intervals", file_name="parameters.csv"),
        )

    def to_arviz(
        self, log_likelihood: bool | None = None, posterior_predictive: bool = False, *, variable: str | None = None
    ) -> Any:
        """The ArviZ data that `sample` returns, or with `variable` the replicates of that observed variable alone."""
        rng = np.random.default_rng([self.draws.settings["seed"], 1])
        tree = to_arviz(self.draws, log_likelihood, posterior_predictive or variable is not None, rng)
        return tree if variable is None else select_variable(tree, variable)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the draws to a netCDF file, for `load` and `arviz.from_netcdf`. It contains the observed data."""
        write_draws(self.draws, path)
