"""The prior of DSO clusters, and its Gibbs steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.models.families.ordinal.dso_gibbs import run_mode_metropolis, sample_params
from mixzoo.models.families.ordinal.dso_table import get_polynomial_table
from mixzoo.models.families.ordinal.mode_prior import ModePrior
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.priors import GibbsContext, Variable, compute_beta_log_density


@dataclass(frozen=True, eq=False)
class DSOPrior(ModePrior, tag="dso.prior"):
    """Modes follow `mode_probability`, and precisions are Beta(`precision_a`, `precision_b`)."""

    model: Any  # a DSOModel
    precision_a: Any = 1.0
    precision_b: Any = 1.0

    has_collapsed_step = True

    @property
    def beta_params(self) -> tuple[Any, Any]:
        return self.precision_a, self.precision_b

    def _tabulate_hyperparameters(self, context: GibbsContext, shape: tuple[int, ...]) -> Array:
        """For modes of `shape`, a table (run, cluster, column, entry) of a, b and the modes' log-probabilities."""
        if "hyperparameters" not in context.adaptation_state:
            table = np.empty((*shape, 2 + self.mode_log_probabilities.shape[-1]))
            table[..., 0], table[..., 1], table[..., 2:] = *self.beta_params, self.mode_log_probabilities
            context.adaptation_state["hyperparameters"] = table
        return np.asarray(context.adaptation_state["hyperparameters"])

    def sample_params(self, shape: tuple[int, int], rng: np.random.Generator) -> Params:
        modes = self.sample_modes(shape, rng)
        return {"mode": modes, "precision": rng.beta(*self.beta_params, modes.shape)}

    def compute_log_prior(self, params: Params) -> Array:
        precision_terms = compute_beta_log_density(params["precision"], *self.beta_params)
        return np.asarray((precision_terms + self.compute_mode_log_prior(params["mode"])).sum(axis=(1, 2)))

    def project_to_support(self, params: Params) -> Params:
        return params | {"precision": np.clip(params["precision"], 0.01, 0.99)}

    def sample_conditional(self, sweep: GibbsContext, statistics: Array, sizes: Array, previous: Params) -> Params:
        params = {name: array.copy() for name, array in previous.items()}
        table = self._tabulate_hyperparameters(sweep, params["mode"].shape)
        for n_levels, columns, cells in self.model.column_groups:
            counts = statistics[..., cells].reshape(-1, n_levels).copy()
            modes, precisions = (params[name][..., columns].flatten() for name in ("mode", "precision"))
            hyperparameters = table[:, :, columns].reshape(len(counts), -1).copy()
            sample_params(counts, modes, precisions, get_polynomial_table(n_levels).value, hyperparameters, sweep.rng)
            params["mode"][..., columns] = modes.reshape(*sizes.shape, -1)
            params["precision"][..., columns] = precisions.reshape(*sizes.shape, -1)
        return params

    def run_collapsed_step(self, sweep: GibbsContext, params: Params, memberships: Array) -> Params:
        """Metropolis steps on the modes, which seldom change given the labels.

        A posterior can have mass on two distant modes and none between them, so jumps of every distance are proposed.
        Tuning raises the probability of proposing a jump where acceptance ratios are high.
        """
        params = {name: array.copy() for name, array in params.items()}
        distances = np.arange(1, self.model.n_levels.max())
        if "proposal_rates" not in sweep.adaptation_state:
            sweep.adaptation_state["proposal_rates"] = np.tile(0.3 / distances, (*params["mode"].shape, 1))
        proposal_rates = sweep.adaptation_state["proposal_rates"]
        selected = np.argwhere(sweep.rng.random(proposal_rates.shape) < proposal_rates)
        step = min(0.3, np.sqrt(memberships.shape[1] / sweep.counts.sum()) / 2)
        state = params["mode"], params["precision"], memberships
        for n_levels, _, _ in self.model.column_groups:
            targets = np.ascontiguousarray(selected[self.model.n_levels[selected[:, 2]] == n_levels])
            log_ratios = run_mode_metropolis(
                targets,
                sweep.rows,
                sweep.counts,
                *state,
                get_polynomial_table(n_levels).value,
                step,
                self._tabulate_hyperparameters(sweep, params["mode"].shape)[*targets.T[:3]].copy(),
                sweep.rng,
            )
            if sweep.is_tuning:
                increments = np.exp(np.minimum(log_ratios, 0) / 4)
                min_rates = 0.02 / distances[targets[:, 3]] ** 2
                proposal_rates[*targets.T] = np.clip(0.8 * proposal_rates[*targets.T] + increments, min_rates, 1)
        return params

    def get_variables(self, params: Params) -> dict[str, Variable]:
        return {
            "mode": Variable(("column",), params["mode"] + 1, True),
            "precision": Variable(("column",), params["precision"]),
        }

    def get_coords(self) -> dict[str, Any]:
        return {"column": create_index(self.model.columns)}

    def compute_discrete_probabilities(self, params: Params) -> xr.Dataset:
        return self.tabulate_modes(params["mode"])
