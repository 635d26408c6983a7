"""`adapt_fit`: penguin species, unchanged populations, recovery of a link, and regressions on ten new rows."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

import mixzoo as mz
from benchmarks.harness import time_call

SPECIES_PAIRS = [("Adelie", "Gentoo"), ("Adelie", "Chinstrap"), ("Gentoo", "Adelie")]
OTHER_PAIRS = [("Gentoo", "Chinstrap"), ("Chinstrap", "Adelie"), ("Chinstrap", "Gentoo")]
SIMULATION_COUNT = 20
SLOPES = np.array([2.0, -1.0, 1.5, 0.5, -2.0])
FORMULA = "y ~ a + b + c + d + e"


def simulate_gaussian(row_count, rng, scale=1.0, shift=0.0):
    means = np.array([[-1.5, -1.0, 1.0], [1.5, 1.0, -1.0]])[rng.integers(2, size=row_count)]
    return scale * (means + rng.normal(size=means.shape)) + shift


def simulate_binary(row_count, rng, scale=1.0, shift=0.0):
    probits = np.outer(rng.choice([-1, 1], row_count), [0.9, -0.7, 0.8, 0.6, -1.0, 0.7])
    return (rng.random(probits.shape) < ndtr(scale * probits + shift)).astype(int)


def simulate_regression(row_count, rng, scale=1.0, shift=0.0):
    terms = rng.normal(size=(row_count, len(SLOPES)))
    response = 1 + shift + terms @ (scale * SLOPES) + rng.normal(size=row_count)
    return pd.DataFrame(terms, columns=list("abcde")).assign(y=response)


CASES = {
    "Gaussian": (mz.Mixture(mz.Gaussian(), 2), simulate_gaussian),
    "binary": (mz.Mixture(mz.Bernoulli(), 2), simulate_binary),
    "regression": (mz.Mixture(mz.Regression(FORMULA), 1), simulate_regression),
}


def measure_penguins(family, pairs):
    penguins = mz.datasets.load_penguins().dropna()
    measurements, records = penguins.select_dtypes("number"), []
    for source, target in pairs:
        is_source, is_target = penguins["species"] == source, penguins["species"] == target
        classifier = mz.MixtureClassifier(family, random_state=0)
        classifier.fit(measurements[is_source], penguins["sex"][is_source])
        rows, sexes = measurements[is_target], penguins["sex"][is_target]
        seconds, adapted = time_call(lambda c=classifier, x=rows: mz.adapt_fit(c, x))
        errors = 1 - classifier.score(rows, sexes), 1 - adapted.score(rows, sexes)
        records.append((f"{source} to {target}", *errors, seconds, str(adapted.mixture_.link)))
    table = pd.DataFrame(records, columns=["pair", "unadapted", "adapted", "seconds", "link"])
    name = "default family" if family is None else family.name
    print(f"\nPenguins, {name}: mean error {table.unadapted.mean():.1%} to {table.adapted.mean():.1%}")
    print(table.round(3).to_string(index=False))


def measure_unchanged(source_size, new_size):
    print(f"\nIdentity link kept in {SIMULATION_COUNT} simulations, {source_size} source rows and {new_size} new ones")
    for name, (model, simulate) in CASES.items():
        kept_count, unadjusted_count, times = 0, 0, []
        for seed in range(SIMULATION_COUNT):
            rng = np.random.default_rng(seed)
            source = mz.fit(model, simulate(source_size, rng), random_state=0)
            seconds, adapted = time_call(lambda s=source, f=simulate, r=rng: mz.adapt_fit(s, f(new_size, r)))
            kept_count += adapted.n_params == 0
            unadjusted_count += adapted.links["n_params"][adapted.links["bic"].idxmin()] == 0
            times.append(seconds)
        print(f"{name}: {kept_count} (unadjusted BIC: {unadjusted_count}); median {np.median(times):.2f} s")


def measure_recovery():
    print("\nA scale of 1.5 and a shift of 0.5, with 5,000 rows in each population")
    for name, (model, simulate) in CASES.items():
        rng = np.random.default_rng(0)
        source, rows = mz.fit(model, simulate(5000, rng), random_state=0), simulate(5000, rng, 1.5, 0.5)
        seconds, adapted = time_call(lambda s=source, x=rows: mz.adapt_fit(s, x))
        means = {key: round(float(values.mean()), 3) for key, values in adapted.params.items() if "link" in key}
        print(f"{name}: {adapted.link}; {means}; {seconds:.2f} s")


def measure_regression():
    model, errors = CASES["regression"][0], []
    for seed in range(SIMULATION_COUNT):
        rng = np.random.default_rng(seed)
        source = mz.fit(model, simulate_regression(500, rng))
        rows, test_rows = (simulate_regression(size, rng, 1.5, 2.0) for size in (10, 2000))
        design, test_design = (np.c_[np.ones(len(table)), table[list("abcde")]] for table in (rows, test_rows))
        coefficients = {
            "source": source.params["beta"].to_numpy()[0],
            "refit": np.linalg.lstsq(design, rows["y"])[0],
            "adapted": mz.adapt_fit(source, rows).params["beta"].to_numpy()[0],
        }
        errors.append(
            {name: np.mean((test_rows["y"] - test_design @ beta) ** 2) for name, beta in coefficients.items()}
        )
    print("\nRegression on 10 new rows, test mean squared error (the noise variance is 1)")
    print(pd.DataFrame(errors).agg(["mean", "median"]).round(2).to_string())


if __name__ == "__main__":
    for source_family in (mz.Gaussian("EEE"), None):
        measure_penguins(source_family, SPECIES_PAIRS)
        measure_penguins(source_family, OTHER_PAIRS)
    measure_recovery()
    measure_regression()
    measure_unchanged(2000, 200)
    measure_unchanged(300, 300)
