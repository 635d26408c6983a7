"""Sampling a mixture with PyMC."""

import sys
import warnings

import joblib
import numpy as np
import pymc as pm

from mixzoo.inference.bayes.draws import Draws
from mixzoo.inference.bayes.setup import SamplingSetup
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.pymc.model import ModelTranslation
from mixzoo.inference.pymc.step import DiscreteGibbsStep
from mixzoo.inference.pymc.trace import read_trace

DEFAULT_TARGET_ACCEPT = 0.8


def run_nuts(
    setup: SamplingSetup, draws: int, tune: int, chains: int, seed: int, n_jobs: int | None, target_accept: float | None
) -> Draws:
    """NUTS for the continuous parameters, alternating with `DiscreteGibbsStep` if there are discrete ones."""
    rng, translation = np.random.default_rng(seed), ModelTranslation.from_setup(setup)
    initial_params, model = setup.sample_initial_params(chains, rng), translation.model
    names, discrete_variables = [variable.name for variable in model.free_RVs], model.discrete_value_vars
    with model, numeric_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PyTensor could not link to a BLAS")  # the likelihood does not use it
        result = pm.sample(
            draws,
            tune=tune,
            chains=chains,
            cores=min(chains, joblib.effective_n_jobs(n_jobs)),
            blas_cores=None,
            mp_ctx="fork" if sys.platform == "linux" else None,  # other start methods rerun the user's script
            step=[DiscreteGibbsStep(discrete_variables, translation, setup)] if discrete_variables else None,
            nuts_sampler="pymc",
            target_accept=target_accept or DEFAULT_TARGET_ACCEPT,
            init="adapt_diag",
            initvals=[translation.to_point(initial_params.take(chain)) for chain in range(chains)],
            var_names=names,
            random_seed=rng,
            quiet=True,
            compute_convergence_checks=False,
        )
        # After an interrupt, PyMC returns the draws made so far.
        if (result.posterior.sizes["chain"], result.posterior.sizes["draw"]) != (chains, draws):
            raise KeyboardInterrupt
    return read_trace(result, model, {"engine": "pymc", "tune": tune, "seed": seed})
