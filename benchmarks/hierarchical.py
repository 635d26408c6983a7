"""Two mixtures extended in PyMC, on simulated effects: `python -m benchmarks.hierarchical [dso] [isr]`."""

import sys

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

import mixzoo as mz
from benchmarks.harness import print_table, time_call

MAX_Z_SCORE = 3.5


def sample_model(model):
    with model:
        trace = pm.sample(200, tune=150, chains=2, cores=1, init="adapt_diag", random_seed=0, quiet=True)
        pm.compute_log_likelihood(trace, progressbar=False)
        return pm.sample_posterior_predictive(trace, extend_inferencedata=True, random_seed=0, progressbar=False)


def build_hierarchical_dso():
    """Each country has its own precisions, which are partially pooled towards a common mean."""
    rng, country = np.random.default_rng(0), np.arange(900) % 3
    precision = rng.beta(0.7 * 20, 0.3 * 20, (2, 3, 3))  # (cluster, country, question)
    cluster = (rng.random(900) < 0.35).astype(int)
    modes = np.array([[1, 2, 1], [5, 4, 5]])[cluster]
    answers = pd.DataFrame(pm.draw(mz.DSODistribution.dist(modes, precision[cluster, country], 5), random_seed=rng))
    mixture = mz.Mixture(mz.DSO(), 2)

    with pm.Model() as model:
        mean, strength = pm.Beta("mean_precision", 2, 2), pm.Gamma("strength", 2, 0.1)
        priors = {"precision_a": mean * strength, "precision_b": (1 - mean) * strength}
        mz.to_pymc(mixture, answers, groups=country, invariant=False, priors=priors)

    return model, {"mean_precision": 0.7, "strength": 20, "precision": precision}, mixture, answers


def build_isr_with_covariate():
    """Age shifts the log-odds of the second cluster, and the scale of that effect has a hyperprior."""
    rng = np.random.default_rng(0)
    age = pd.DataFrame({"age": rng.normal(size=400)})
    centers = np.where(rng.random((400, 1)) < expit(-1 + 1.5 * age), [4, 2, 3, 1], [1, 2, 3, 4])
    votes = mz.Rankings.from_ranks(pm.draw(mz.ISRDistribution.dist(centers, 0.85), random_seed=rng))
    mixture = mz.Mixture(mz.ISR(), 2)

    with pm.Model() as model:
        mz.to_pymc(mixture, votes, covariates=age, priors={"slope_scale": pm.Gamma("slope_scale", 4, 2)})

    return model, {"coefficient": [[0, 0], [-1, 1.5]], "precision": 0.85}, mixture, votes


def evaluate_example(name, create_example):
    model, effects, mixture, data = create_example()
    seconds, trace = time_call(lambda: sample_model(model))
    posterior, draws = mz.Posterior.from_pymc(trace, model), trace.posterior.to_dataset()
    z_scores = [
        abs(draws[key].mean(("chain", "draw")) - np.asarray(value)) / draws[key].std(("chain", "draw"))
        for key, value in effects.items()
    ]
    print(az.summary(trace, var_names=list(effects)), az.loo(trace), posterior.check(random_state=0).head(), sep="\n")
    comparison = az.compare({"extended": trace, "plain": mz.sample(mixture, data, chains=2, random_state=0)})
    print(comparison)
    az.plot_ppc_dist(trace)
    return {
        "model": name,
        "effects": sum(
            int(np.isfinite(z).sum()) for z in z_scores
        ),  # the reference cluster's coefficients are constant
        "largest z": max(float(z.max()) for z in z_scores),
        "largest R-hat": float(max(rhat.max() for rhat in az.rhat(draws[list(effects)]).values())),
        "divergences": int(trace.sample_stats["diverging"].sum()),
        "elpd gain": comparison["elpd"]["extended"] - comparison["elpd"]["plain"],
        "seconds": seconds,
    }


if __name__ == "__main__":
    examples = {"dso": build_hierarchical_dso, "isr": build_isr_with_covariate}
    rows = [evaluate_example(name, examples[name]) for name in sys.argv[1:] or examples]
    print_table("Errors of the posterior means, in posterior standard deviations", rows)
    sys.exit(int(not all(row["largest z"] < MAX_Z_SCORE for row in rows)))
