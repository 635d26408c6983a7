"""Posterior and prior sampling."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

import numpy as np

from mixzoo.core.errors import ConvergenceWarning, MixzooError
from mixzoo.core.messages import Argument
from mixzoo.core.validation import RandomState, resolve_seed, validate_choice, validate_integer
from mixzoo.datasets.weights import SurveyDesign
from mixzoo.inference.bayes.arviz_data import to_arviz
from mixzoo.inference.bayes.diagnostics import ConvergenceDiagnostics, compute_diagnostics
from mixzoo.inference.bayes.gibbs_engine import run_gibbs
from mixzoo.inference.bayes.setup import SamplingSetup
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.progress import show_progress
from mixzoo.models.mixture import Mixture

MAX_STORED_VALUES = 5e8  # draws times chains times stored parameters: 4 GB


@dataclass(frozen=True)
class Sampler:
    """The validated options of `sample` that control the chains."""

    engine: str = "gibbs"
    draws: int = 1000
    tune: int = 300
    chains: int = 4
    thin: int | None = None
    target_accept: float | None = None

    def __post_init__(self) -> None:
        validate_choice("engine", self.engine, ("gibbs", "pymc"))
        validate_integer("draws", self.draws, 4)
        validate_integer("tune", self.tune, 0)
        validate_integer("chains", self.chains, 1, 256)
        validate_integer("thin", 1 if self.thin is None else self.thin, 1)
        if self.engine == "pymc" and (self.thin or 1) > 1:
            raise MixzooError(
                t"{Argument('thin')} needs {Argument('engine', 'gibbs')}; with PyMC, raise {Argument('draws')}.",
                value=self.thin,
            )
        if (value := self.target_accept) is not None:
            if self.engine != "pymc":
                raise MixzooError(t"{Argument('target_accept')} needs {Argument('engine', 'pymc')}.", value=value)
            if not (isinstance(value, Real) and 0 < float(value) < 1):
                raise MixzooError(t"{Argument('target_accept')} must lie between 0 and 1, not {value!r}.", value=value)

    def run(self, setup: SamplingSetup, seed: int, n_jobs: int | None) -> ConvergenceDiagnostics:
        _validate_storage_size(setup, self.draws * self.chains)
        if self.engine == "gibbs":
            diagnostics = run_gibbs(setup, self.draws, self.tune, self.chains, self.thin, seed, n_jobs)
        else:
            from mixzoo.inference.pymc.engine import run_nuts

            raw_draws = run_nuts(setup, self.draws, self.tune, self.chains, seed, n_jobs, self.target_accept)
            diagnostics = compute_diagnostics(raw_draws)
        options = asdict(self) | {
            "concentration": np.asarray(setup.concentration).tolist(),
            "priors": setup.prior_overrides,
        }
        diagnostics.raw_draws.settings["options"] = (
            options | setup.training_data.get_given_arguments() | {"random_state": seed}
        )
        return diagnostics


def sample(
    model: Mixture,
    data: Any,
    *,
    engine: str = "gibbs",
    draws: int = 1000,
    tune: int = 300,
    chains: int = 4,
    thin: int | None = None,
    target_accept: float | None = None,
    priors: Mapping[Any, Any] | None = None,
    concentration: Any = 1.0,
    relabel: bool = True,
    log_likelihood: bool | None = None,
    posterior_predictive: bool = False,
    sample_weight: Any = None,
    design: SurveyDesign | None = None,
    labels: Any = None,
    covariates: Any = None,
    groups: Any = None,
    invariant: Any = True,
    random_state: RandomState = None,
    n_jobs: int | None = None,
) -> Any:
    """Sample the posterior of a mixture, and return it as ArviZ data. Pass that to `Posterior` for predictions.

    Parameters
    ----------
    engine
        ``"gibbs"``, or ``"pymc"`` for NUTS on the model of `to_pymc`.
    draws, tune, chains
        Draws kept from each chain, and iterations discarded before them.
    thin
        Gibbs iterations for each draw kept. By default it doubles, up to 128, until R-hat and ESS pass.
    target_accept
        The acceptance rate to which NUTS tunes its step size, by default 0.8. A higher one avoids divergences.
    priors
        Hyperparameter values by name. A mapping under a block's key applies to that block only.
    concentration
        The parameter of the Dirichlet prior on the weights, or one for each cluster. A small value, such as 0.01,
        empties superfluous clusters. With covariates or groups, it applies to the weights at their means.
    relabel
        Whether to undo label switching. Clusters whose priors differ are never relabelled.
    log_likelihood
        Whether to store each row's log-likelihood at each draw. By default, unless it is very large.
    posterior_predictive
        Whether to add replicated data.

    Notes
    -----
    The other arguments are those of `fit`.
    """
    sampler, seed = Sampler(engine, draws, tune, chains, thin, target_accept), resolve_seed(random_state)
    with show_progress("Sampling"):
        setup = SamplingSetup.from_data(
            model, data, priors, concentration, sample_weight, labels, design, covariates, groups, invariant
        )
        diagnostics = sampler.run(setup, seed, n_jobs)
    if not diagnostics.is_converged:
        warnings.warn(ConvergenceWarning(diagnostics.message), stacklevel=2)
    result = diagnostics.relabelled_draws if relabel else diagnostics.raw_draws
    return to_arviz(result, log_likelihood, posterior_predictive, np.random.default_rng([seed, 1]))


def sample_prior(
    model: Mixture,
    data: Any,
    *,
    draws: int = 500,
    priors: Mapping[Any, Any] | None = None,
    concentration: Any = 1.0,
    sample_weight: Any = None,
    design: SurveyDesign | None = None,
    covariates: Any = None,
    groups: Any = None,
    invariant: Any = True,
    random_state: RandomState = None,
) -> Any:
    """Parameters and data drawn from the priors that `sample` would use on these data, as ArviZ data."""
    setup = SamplingSetup.from_data(
        model, data, priors, concentration, sample_weight, None, design, covariates, groups, invariant
    )
    seed = resolve_seed(random_state)
    rng, shape = np.random.default_rng(seed), (validate_integer("draws", draws, 1), model.n_clusters)
    _validate_storage_size(setup, draws)
    with numeric_context():
        param_batch = setup.weights_prior.sample_params(shape, setup.priors, rng)
    prior_draws = setup.create_draws(param_batch, 1, {}, {"engine": "prior", "seed": seed})
    return to_arviz(prior_draws, log_likelihood=False, predictive=True, rng=rng, group="prior")


def _validate_storage_size(setup: SamplingSetup, draw_count: int) -> None:
    values_per_draw = sum(array[0].size for params in setup.optima.block_params for array in params.values())
    if draw_count * values_per_draw > MAX_STORED_VALUES:
        raise MixzooError(
            t"{draw_count:,} draws of {values_per_draw:,} parameters exceed the limit of"
            t" {MAX_STORED_VALUES:,.0f} values. Reduce {Argument('draws')}."
        )
