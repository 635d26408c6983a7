"""The size of `lr_test`, the coverage of `bootstrap`, and covariates and the test beside flexmix and StepMix."""

import contextlib
import importlib.util
import io
import warnings

import numpy as np
from scipy.special import softmax

import mixzoo as mz
from benchmarks.harness import print_table, run_benchmarks, run_r, time_call

MIXTURES = {
    "Gaussian": mz.Mixture(mz.Gaussian(), 2).with_params(
        [0.6, 0.4], mean=[[0, 0], [3, 2]], covariance=[[[1, 0.4], [0.4, 1]], [[1, -0.3], [-0.3, 0.6]]]
    ),
    "DSO": mz.Mixture(mz.DSO(range(1, 6)), 2).with_params(
        [0.6, 0.4], mode=[[1, 2, 4, 2], [4, 5, 1, 3]], precision=[0.5, 0.6]
    ),
    "ISR": mz.Mixture(mz.ISR(), 2).with_params(
        [0.6, 0.4], center=[list("abcde"), list("daecb")], precision=[0.8, 0.85]
    ),
}
FAMILIES = {"Gaussian": mz.Gaussian(), "DSO": mz.DSO(), "ISR": mz.ISR()}


def generate_fits(name, run_count):
    for seed in range(run_count):
        yield seed, mz.fit(mz.Mixture(FAMILIES[name], 2), MIXTURES[name].simulate(300, seed), random_state=seed)


def benchmark_size(run_count=100):
    rows = []
    for name in MIXTURES:
        p_values = np.array(
            [mz.lr_test(fit, 19, random_state=seed).p_value for seed, fit in generate_fits(name, run_count)]
        )
        rows.append({"mixture": name, "rejected at 5%": 100 * np.mean(p_values <= 0.05), "mean p": p_values.mean()})
    print_table(f"Percentage of {run_count} true two-cluster models rejected; 300 rows, 19 replicates", rows)


def benchmark_coverage(run_count=30):
    rows = []
    for name, true_model in MIXTURES.items():
        covered = []
        for seed, fit in generate_fits(name, run_count):
            table = mz.bootstrap(fit, 100, random_state=seed).table
            true_params = true_model.params.isel(
                cluster=np.argsort(
                    [np.mean(true_model.predict(true_model.simulate(300, seed))[fit.labels == k]) for k in (0, 1)]
                )
            )
            for parameter in {"weight", "mean", "covariance", "precision"} & set(true_params):
                values = true_params[parameter].values.ravel()
                covered += list(table.loc[parameter].eval("low <= @values <= high", local_dict={"values": values}))
        rows.append({"mixture": name, "coverage %": 100 * np.mean(covered)})
    print_table(
        f"95% intervals that cover the true value, over {run_count} data sets of 300 rows; 100 replicates", rows
    )


def simulate_survey(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(n_rows, 2))
    labels = (z @ [[0, 1, -0.5], [0, 0.3, 0.8]] + [0.5, 0, -0.4] + rng.gumbel(size=(n_rows, 3))).argmax(axis=1)
    return (rng.random((n_rows, 8)) < rng.choice([0.15, 0.85], (3, 8))[labels]).astype(int), z


def import_stepmix():
    if importlib.util.find_spec("stepmix") is None:
        print("skipped: StepMix is not installed")
        return None
    import stepmix.bootstrap
    import stepmix.stepmix

    warnings.simplefilter("ignore")
    return stepmix


def benchmark_covariates():
    answers, z = simulate_survey(2000)
    fit = mz.fit(mz.Mixture(mz.Bernoulli(), 3), answers, covariates=z, tol=1e-9, random_state=0)
    code = """set.seed(1); d <- data.frame(a = x[, 9], b = x[, 10]); y <- x[, 1:8]
        f <- stepFlexmix(y ~ 1, data = d, k = 3, nrep = 3, model = FLXMCmvbinary(), concomitant = FLXPmultinom(~a + b),
                         control = list(tolerance = 1e-12, iter.max = 2000), verbose = FALSE)
        report(logLik(f), parameters(f, which = "concomitant"))"""
    rows = []
    for loglik, *coefficients in run_r("flexmix", code, np.c_[answers, z]) or []:
        coefficients = np.reshape(coefficients, (3, 3))
        coefficients = coefficients[
            np.argsort(-softmax(np.c_[np.ones(len(z)), z] @ coefficients.T, axis=1).mean(axis=0))
        ]
        max_difference = abs(coefficients - coefficients[0] - fit.params["coefficient"].values).max()
        rows.append(
            {
                "mixzoo loglik": f"{fit.loglik:.4f}",
                "flexmix": f"{loglik:.4f}",
                "max coefficient difference": max_difference,
            }
        )
    print_table("Three latent classes with two covariates", rows)


def benchmark_speed():
    rows = []
    for n_rows, k in [(500, 2)] if (stepmix := import_stepmix()) else []:
        answers, model = simulate_survey(n_rows, n_rows)[0], mz.Mixture(mz.Bernoulli(), k)
        mz.lr_test(mz.fit(model, answers), 2)
        seconds, result = time_call(
            lambda m=model, d=answers: mz.lr_test(mz.fit(m, d, random_state=0), 30, random_state=0)
        )
        baseline_models = [
            stepmix.stepmix.StepMix(count, measurement="binary", random_state=0, progress_bar=0) for count in (k, k + 1)
        ]
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            baseline_seconds, baseline_p_value = time_call(
                lambda p=baseline_models, d=answers: stepmix.bootstrap.blrt(*p, d, n_repetitions=30)
            )
        rows.append(
            {
                "rows": n_rows,
                "test": f"{k} against {k + 1}",
                "mixzoo s": seconds,
                "StepMix s": baseline_seconds,
                "ratio": baseline_seconds / seconds,
            }
            | {"mixzoo p": result.p_value, "StepMix p": float(baseline_p_value)}
        )
    print_table("The bootstrap likelihood-ratio test with 30 replicates, on 8 binary items", rows)


if __name__ == "__main__":
    run_benchmarks(benchmark_size, benchmark_coverage, benchmark_covariates, benchmark_speed)
