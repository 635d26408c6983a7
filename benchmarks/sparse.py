"""Sparse counts: `python -m benchmarks.sparse [scaling] [recovery]`."""

import importlib.util
import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

import mixzoo as mz
from benchmarks.harness import print_table, run_benchmarks, time_call

PACKAGES = ("matplotlib", "pandas", "sklearn", "scipy", "numba", "pymc")


def simulate_topics(row_count, term_count, n_clusters, length, contrast, seed, is_uneven=False):
    """Simulate documents and their topics. A topic is a Zipf distribution times log-normal factors of sd `contrast`.

    If `is_uneven`, the topics' weights are proportional to 1 / rank, and the documents' lengths are log-normal.
    """
    rng = np.random.default_rng(seed)
    weights = 1 / np.arange(1, n_clusters + 1) ** is_uneven
    labels = rng.choice(n_clusters, row_count, p=weights / weights.sum())
    lengths = np.ceil(length * rng.lognormal(0, 0.7 * is_uneven, row_count)).astype(int)
    terms, term_labels = np.empty(lengths.sum(), np.int32), np.repeat(labels.astype(np.int16), lengths)
    for k in range(n_clusters):
        topic = rng.lognormal(0, contrast, term_count) / np.arange(10, term_count + 10)
        terms[term_labels == k] = rng.choice(term_count, lengths[labels == k].sum(), p=topic / topic.sum())
    offsets = np.r_[0, lengths.cumsum()].astype(np.int32)
    counts = sparse.csr_array((np.ones(len(terms), np.int64), terms, offsets), shape=(row_count, term_count))
    counts.sum_duplicates()
    return counts, labels


def read_docstrings(packages, max_count=800):
    """Count the words in distinct docstrings of installed `packages`, without their examples; label them by package."""
    rng, texts, labels = np.random.default_rng(0), [], []
    for label, package in enumerate(packages):
        paths = sorted(Path(importlib.util.find_spec(package).origin).parent.rglob("*.py"))
        sources = (path.read_text("utf-8", "replace") for path in paths if "tests" not in path.parts)
        docstrings = (text.partition(">>>")[0] for source in sources for text in source.split('"""')[1::2])
        docstrings = sorted({text for text in docstrings if len(text.split()) >= 40})
        texts += [docstrings[index] for index in rng.permutation(len(docstrings))[:max_count]]
        labels += [label] * (len(texts) - len(labels))
    vectorizer = CountVectorizer(stop_words="english", token_pattern="[a-z]{2,}")
    return sparse.csr_array(vectorizer.fit_transform(texts)), np.array(labels)


def fit_labels(name, counts):
    """Fit 10 clusters with the family or the k-means divergence called `name`."""
    if name.islower():
        return mz.BregmanKMeans(10, name, random_state=0).fit(counts).labels_
    data = counts > 0 if name == "Bernoulli" else counts
    return mz.fit(mz.Mixture(getattr(mz, name)(), 10), data, random_state=0).labels


def measure_fit(name, row_count):
    """Return the recovery, CPU seconds and peak resident memory of a fit, in a process of its own."""
    fit_labels(name, simulate_topics(100, 500, 10, 20, 1.0, seed=0)[0])  # loads the kernels
    counts, topics = simulate_topics(row_count, 50_000, 10, 110, 0.8, seed=100)
    seconds, labels = time_call(partial(fit_labels, name, counts))
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return {"ARI": adjusted_rand_score(topics, labels), "seconds": seconds, "peak GB": peak_gigabytes}


def benchmark_scaling():
    table = []
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
        for name in ("Multinomial", "Bernoulli", "Poisson", "euclidean", "gkl"):
            for row_count in (10_000, 100_000):
                table.append(
                    {"model": name, "rows": row_count} | executor.submit(measure_fit, name, row_count).result()
                )
    print_table("50,000 terms, 100 nonzeros in a row, 10 clusters", table)


def benchmark_recovery():
    datasets = {
        "3,000 x 20,000, 6 topics": simulate_topics(3000, 20_000, 6, 80, 0.6, seed=101),
        "8,000 x 30,000, 15 uneven topics": simulate_topics(8000, 30_000, 15, 60, 0.8, seed=102, is_uneven=True),
        "10,000 x 5,000, 8 topics, 15 words": simulate_topics(10_000, 5000, 8, 15, 1.0, seed=103),
        "docstrings of 6 packages": read_docstrings(PACKAGES),
    }
    table = []
    for dataset_name, (counts, labels) in datasets.items():
        n_clusters, is_test = labels.max() + 1, np.arange(len(labels)) % 5 == 0
        estimators = {
            "Multinomial": mz.MixtureClusterer(mz.Multinomial(), n_clusters, random_state=0),
            "Bernoulli": make_pipeline(Binarizer(), mz.MixtureClusterer(mz.Bernoulli(), n_clusters, random_state=0)),
            "BregmanKMeans, gkl": mz.BregmanKMeans(n_clusters, "gkl", random_state=0),
            "tf-idf, BregmanKMeans": make_pipeline(TfidfTransformer(), mz.BregmanKMeans(n_clusters, random_state=0)),
            "tf-idf, KMeans": make_pipeline(TfidfTransformer(), KMeans(n_clusters, n_init=10, random_state=0)),
        }
        for name, estimator in estimators.items():
            estimator.fit(counts[:100])  # loads the kernels
            seconds, fitted_labels = time_call(partial(estimator.fit_predict, counts[~is_test]))
            scores = {
                "ARI": adjusted_rand_score(labels[~is_test], fitted_labels),
                "held-out ARI": adjusted_rand_score(labels[is_test], estimator.predict(counts[is_test])),
            }
            table.append({"data": dataset_name, "model": name, **scores, "seconds": seconds})
    print_table("Recovery on 80% of the rows, and on the other 20%", table)


if __name__ == "__main__":
    run_benchmarks(benchmark_scaling, benchmark_recovery)
