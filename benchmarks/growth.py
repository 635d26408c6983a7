"""A growth mixture beside lcmm."""

import pandas as pd

import mixzoo as mz
from benchmarks.harness import find_external_file, print_table, run_benchmarks, run_r, time_over_seeds

HLME_CODE = """
x <- as.data.frame(x); set.seed(1)
seconds <- cpu({
  one <- hlme(MMSE ~ age65 + CEP, random = ~age65, subject = "ID", data = x, verbose = FALSE)
  best <- gridsearch(rep = 30, maxiter = 15, minit = one,
    hlme(MMSE ~ age65 + CEP, mixture = ~age65, random = ~age65, subject = "ID", ng = 2, data = x, verbose = FALSE))
})
report(best$loglik, length(best$best), seconds)
"""


def benchmark_lcmm():
    if (path := find_external_file("regression/paquid.csv")) is None:
        return
    visits = pd.read_csv(path).dropna()
    model = mz.Mixture(mz.Regression("MMSE ~ age65", shared="~ CEP", group="ID", random="~ 1 + age65"), 2)
    seconds, fits = time_over_seeds(lambda seed: mz.fit(model, visits, random_state=seed), 5)
    results = {"mixzoo, default (worst of 5 seeds)": (min(fit.loglik for fit in fits), fits[0].n_params, seconds)}
    if output := run_r("lcmm", HLME_CODE, visits):
        results["hlme, gridsearch(rep=30, maxiter=15)"] = output[0]
    rows = [
        {"fit": name, "loglik": f"{loglik:.4f}", "parameters": int(count), "seconds": time, "ratio": time / seconds}
        for name, (loglik, count, time) in results.items()
    ]
    print_table("Two classes on paquid", rows)


if __name__ == "__main__":
    run_benchmarks(benchmark_lcmm)
