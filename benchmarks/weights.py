"""Spurious clusters under sampling weights, on samples from one population: `python -m benchmarks.weights`."""

from functools import partial

import numpy as np

import mixzoo as mz


def sample_binary_items(sigma, rng, row_count):
    return mz.Bernoulli(), (rng.random((row_count, 6)) < 0.4).astype(int), rng.lognormal(0, sigma, row_count)


def sample_gaussian_columns(sigma, rng, row_count):
    return mz.Gaussian(), rng.normal(size=(row_count, 2)), rng.lognormal(0, sigma, row_count)


def sample_by_total(rng, row_count):
    """Rows with a total of 0, or of 4 or more, are sampled 8 times less often."""
    items = (rng.random((40 * row_count, 6)) < 0.4).astype(int)
    probabilities = np.where(np.isin(items.sum(axis=1), [1, 2, 3]), 1, 1 / 8)
    indices = np.flatnonzero(rng.random(len(items)) < probabilities)[:row_count]
    return mz.Bernoulli(), items[indices], 1.01 / probabilities[indices]


def measure_selection(sampler, sample_count=20):
    selections = []
    for seed in range(sample_count):
        family, data, weights = sampler(np.random.default_rng(seed), 300)
        selections.append(mz.select(family, data, range(1, 4), sample_weight=weights, n_init=4, random_state=0))
    design_effect = np.mean([selection.best.design_effect for selection in selections])
    unadjusted_count = sum(selection.table["bic"].idxmin() > 0 for selection in selections)
    adjusted_count = sum(selection.best.n_clusters > 1 for selection in selections)
    return f"design effect {design_effect:.1f}; bic {unadjusted_count}, select {adjusted_count} of {sample_count}"


def measure_test_size(sampler, sample_count=100):
    rejection_count = 0
    for seed in range(sample_count):
        family, data, weights = sampler(np.random.default_rng(seed), 200)
        fit = mz.fit(mz.Mixture(family, 1), data, sample_weight=weights)
        rejection_count += mz.lr_test(fit, 19, n_init=4, random_state=seed).p_value <= 0.05
    return f"lr_test rejects {rejection_count} of {sample_count}"


if __name__ == "__main__":
    for name, sampler, measurements in [
        ("binary, sigma 1", partial(sample_binary_items, 1), [measure_selection, measure_test_size]),
        ("binary, sigma 1.5", partial(sample_binary_items, 1.5), [measure_selection]),
        ("Gaussian, sigma 1.5", partial(sample_gaussian_columns, 1.5), [measure_selection]),
        ("binary, sampled by total", sample_by_total, [measure_selection, measure_test_size]),
    ]:
        print(name, *(measure(sampler) for measure in measurements), sep="; ", flush=True)
