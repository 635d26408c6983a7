"""Sparse input gives the results of dense input without being converted, and term counts get the right clusters."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, stats
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags

import mixzoo as mz
import mixzoo.core.sparse
from mixzoo.plots import gallery

FAMILIES = [mz.Multinomial(), mz.Bernoulli(), mz.Poisson()]
FORMATS = [f"{name}_{kind}" for name in ("csr", "csc", "coo", "lil", "dok", "bsr") for kind in ("array", "matrix")]


def simulate_documents(row_count=240, term_count=600, weights=(0.5, 0.3, 0.2), length=30, contrast=1.3, family=None):
    rng = np.random.default_rng(0)
    topics = rng.lognormal(0, contrast, (len(weights), term_count)) / np.arange(5, term_count + 5)
    labels = rng.choice(len(weights), row_count, p=weights)
    counts = rng.multinomial(length, (topics / topics.sum(axis=1, keepdims=True))[labels])
    return sparse.csr_array(np.minimum(counts, 1) if family == mz.Bernoulli() else counts), labels


def to_frame(counts):
    names = [f"term{j}" for j in range(counts.shape[1])]
    return pd.DataFrame.sparse.from_spmatrix(counts, index=range(1000, 1000 + counts.shape[0]), columns=names)


def fit(data, family=FAMILIES[0], n_clusters=3, **options):
    return mz.fit(mz.Mixture(family, n_clusters), data, random_state=0, **options)


@pytest.fixture
def forbid_conversion(monkeypatch):
    monkeypatch.setattr(mixzoo.core.sparse, "MAX_DENSE_CELLS", 0)


@pytest.mark.parametrize("term_count", [40, 600])
@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_sparse_fit_equals_dense_fit(family, term_count):
    counts, labels = simulate_documents(term_count=term_count, length=8, family=family)
    dense, rng = counts.toarray(), np.random.default_rng(1)
    options = {"init": labels, "sample_weight": rng.integers(1, 4, size=240), "covariates": rng.normal(size=(240, 1))}
    actual, expected = (fit(data, family, tol=0, max_iter=8, **options) for data in (counts, dense))
    assert actual.loglik == pytest.approx(expected.loglik, rel=1e-10)
    assert actual.is_identified == expected.is_identified
    assert_allclose(actual.memberships, expected.memberships, atol=1e-8)
    assert_allclose(actual.predict_proba(dense, covariates=options["covariates"]), expected.memberships, atol=1e-8)
    assert_allclose(expected.predict_proba(counts, covariates=options["covariates"]), expected.memberships, atol=1e-8)
    assert fit(counts, family).loglik == pytest.approx(fit(dense, family).loglik, abs=0.01)


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_logp_equals_scipy(family):
    counts, _ = simulate_documents(family=family)
    result, dense = fit(counts, family), counts.toarray()[:20, np.newaxis]
    if family == mz.Multinomial():
        log_densities = stats.multinomial.logpmf(dense, 30, result.params.probability.values)
    elif family == mz.Bernoulli():
        log_densities = stats.bernoulli.logpmf(dense, result.params.probability.values).sum(axis=2)
    else:
        log_densities = stats.poisson.logpmf(dense, result.params.rate.values).sum(axis=2)
    assert_allclose(result.logp(counts[:20]), np.logaddexp.reduce(log_densities + np.log(result.weights), axis=1))


def test_probabilities_of_zero_and_one_score_as_in_dense_rows():
    model = mz.Mixture(mz.Bernoulli(), 2).with_params(probability=[[0, 1, 0.5], [0.2, 1, 1]])
    rows = np.array(list(np.ndindex(2, 2, 2)))
    assert_allclose(model.logp(sparse.csr_array(rows)), model.logp(rows))
    assert np.isneginf(model.logp(sparse.csr_array(rows))).sum() == 5


def test_floor_gives_the_constrained_maximum():
    counts, _ = simulate_documents()
    totals = counts.sum(axis=0)
    floor = np.where(totals > 0, 2, 2 / np.count_nonzero(totals == 0))
    floor /= totals.sum() + floor.sum() + 1
    scale = optimize.brentq(lambda s: np.maximum(totals / s, floor).sum() - 1, 1, 1e6)
    assert_allclose(fit(counts, n_clusters=1).params.probability[0], np.maximum(totals / scale, floor))
    assert_allclose(fit(counts, mz.Multinomial(floor_count=0), 1).params.probability[0], totals / totals.sum())
    with pytest.raises(mz.MixzooError, match="floor_count must be a number, 0 or more, not -1"):
        mz.Poisson(floor_count=-1)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_is_read(name):
    counts, labels = simulate_documents(60, 150)
    assert fit(getattr(sparse, name)(counts), labels=labels).loglik == fit(counts, labels=labels).loglik


@pytest.mark.filterwarnings("ignore:Column .* is constant")
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64, bool])
def test_noncanonical_matrix_is_read_and_not_modified(dtype):
    arrays = np.array([200, 0, 200, 3, 0, 1], dtype), np.array([2, 1, 2, 0, 2, 0]), np.array([0, 4, 6])
    matrix = sparse.csr_array(tuple(array.copy() for array in arrays), shape=(2, 3))
    expected = [0.5, 0, 0.25] if dtype is bool else [1, 0, 100]
    assert_allclose(fit(matrix, mz.Multinomial(), 1).params.probability[0], np.divide(expected, sum(expected)))
    for actual, original in zip((matrix.data, matrix.indices, matrix.indptr), arrays, strict=True):
        assert_array_equal(actual, original)


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_held_out_documents_with_unseen_terms_are_assigned(family, forbid_conversion):
    counts, labels = simulate_documents(600, 4000, family=family)
    result = fit(counts[:400], family)
    assert (counts[400:, counts[:400].sum(axis=0) == 0].sum(axis=1) > 0).mean() > 0.5
    assert np.isfinite(result.logp(counts[400:])).all()
    assert adjusted_rand_score(labels, np.r_[result.labels, result.predict(counts[400:])]) > 0.95


def test_small_topics_are_found_instead_of_splitting_a_large_one():
    counts, labels = simulate_documents(900, 4000, (0.6, 0.2, 0.08, 0.06, 0.06), length=50, contrast=0.9)
    assert adjusted_rand_score(labels, fit(counts, n_clusters=5).labels) > 0.95


def test_search_of_a_subsample_assigns_every_row():
    counts, labels = simulate_documents(7000, 120, (0.6, 0.4), length=20)
    assert adjusted_rand_score(labels, fit(counts, n_clusters=2).labels) > 0.95


def test_other_blocks_are_searched_in_batches(monkeypatch, forbid_conversion):
    monkeypatch.setattr("mixzoo.inference.search.local_search.MAX_BATCH_BYTES", 50_000)
    counts, labels = simulate_documents()
    result = fit({"text": counts, "links": 5 * labels}, {"text": mz.Multinomial(), "links": mz.Poisson()}, n_init=5)
    assert adjusted_rand_score(labels, result.labels) > 0.95
    assert result.count_independent_starts()[1] == 10


def test_select_infers_the_family_and_cross_validates(forbid_conversion):
    choice = mz.select(None, simulate_documents()[0], range(2, 5), random_state=0)
    assert (choice.criterion, choice.best.model) == ("cv", mz.Mixture(mz.Multinomial(), 3))


def test_binary_documents_are_not_clustered_by_length():
    short, long = (simulate_documents(length=length, family=mz.Bernoulli()) for length in (20, 120))
    assert fit(short[0], None).model.family == mz.Bernoulli()
    result = fit(sparse.vstack([short[0], long[0]]), None)
    assert adjusted_rand_score(np.r_[short[1], long[1]], result.labels) > 0.9


def test_memory_is_far_below_that_of_dense_data():
    counts = sparse.random_array((2000, 50_000), density=2e-4, rng=0, format="csr").ceil()
    fit(counts[:50], n_clusters=2)  # loads the kernels
    tracemalloc.start()
    for family in FAMILIES:
        fit(counts, family, 2, n_init=1, tol=1.0).summary()
    mz.BregmanKMeans(2, n_init=1, random_state=0).fit(counts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 50_000  # a byte for each cell


def test_frame_names_the_terms_in_every_output(tmp_path, forbid_conversion):
    counts, labels = simulate_documents()
    frame = to_frame(counts)
    result = fit(frame.assign(age=labels + np.cos(np.arange(240))), covariates=["age"])
    values = result.params.probability.to_pandas()
    term = (values.iloc[0] * np.log(values.iloc[0] / values.mean()) - values.iloc[0] + values.mean()).idxmax()
    assert f"{term} (" in str(result.summary())
    assert len(str(result.summary()).splitlines()) < 30
    result.save(tmp_path / "fit.nc")
    loaded, ages = mz.load(tmp_path / "fit.nc"), pd.DataFrame({"age": 0.0}, frame.index)
    assert_allclose(loaded.logp(frame.iloc[:, ::-1], covariates=ages), result.logp(counts, covariates=ages))
    assert next(gallery(loaded))[0] == "terms"
    mz.report(result, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert term in page
    assert page.count("<tr") < 100


@pytest.mark.parametrize(("family", "value"), [(mz.Multinomial(), -1), (mz.Bernoulli(), 2), (mz.Poisson(), -3)])
def test_invalid_value_is_named(family, value):
    counts = simulate_documents(family=mz.Bernoulli())[0].tolil()
    counts[7, 11] = value
    with pytest.raises(mz.DataError, match=f"Column 11, row 7: {value} is not a whole number"):
        fit(counts, family)
    with pytest.raises(mz.DataError, match=f"Column 'term11', row 1007: {value} is not"):
        fit(to_frame(counts), family)
    with pytest.raises(mz.DataError, match=f"Column 'term11', row 1007: {value} is outside"):
        mz.BregmanKMeans(2, family).fit(to_frame(counts))


def test_missing_value_is_marginalized_if_small_and_named_otherwise(monkeypatch):
    counts, labels = simulate_documents()
    counts = counts.astype(float).tolil()
    counts[7, 11] = np.nan
    assert fit(counts, labels=labels).loglik == fit(counts.toarray(), labels=labels).loglik
    monkeypatch.setattr(mixzoo.core.sparse, "MAX_DENSE_CELLS", 0)
    with pytest.raises(mz.DataError, match="Column 11, row 7: nan is missing"):
        fit(counts)


def test_frame_whose_unstored_cells_are_nan_is_rejected():
    counts, labels = simulate_documents()
    frame = pd.DataFrame(counts.toarray()).replace(0, np.nan).astype("Sparse[float]")
    with pytest.raises(mz.DataError, match=r"pass data.fillna\(0\)"):
        fit(frame)
    assert fit(frame.fillna(0), labels=labels).loglik == fit(counts, labels=labels).loglik


@pytest.mark.parametrize(
    "call",
    [
        lambda counts, result: fit(counts, mz.Gaussian("VVI")),
        lambda counts, result: fit(to_frame(counts), mz.NegativeBinomial()),
        lambda counts, result: fit(to_frame(counts), mz.Categorical()),
        lambda counts, result: mz.select(None, counts / 7),
        lambda counts, result: mz.BregmanKMeans(2, "mahalanobis").fit(counts),
        lambda counts, result: mz.compute_standard_errors(result),
        lambda counts, result: mz.bootstrap(result),
        lambda counts, result: mz.goodness_of_fit(result),
        lambda counts, result: mz.sample(result.model, counts),
    ],
)
def test_dense_algorithms_refuse_large_data(call, forbid_conversion):
    counts, labels = simulate_documents()
    with pytest.raises(mz.DataError, match="needs dense data, but the sparse data have 240 rows and 600 columns"):
        call(counts, fit(counts, labels=labels))


def test_dense_algorithms_convert_small_data():
    counts, labels = simulate_documents(term_count=6)
    for family in (mz.Gaussian("VVI"), mz.Poisson()):
        actual, expected = (fit(data, family, labels=labels) for data in (counts, counts.toarray()))
        assert_allclose(*(mz.compute_standard_errors(result).table["se"] for result in (actual, expected)))


def test_limits_are_named():
    with pytest.raises(mz.DataError, match="2,000,001 columns; it needs from 1 to 2,000,000"):
        fit(sparse.csr_array((3, 2_000_001)))
    with pytest.raises(mz.FitError, match="200 clusters times 130,000 sparse columns exceed the limit"):
        fit(sparse.eye_array(200, 130_000), n_clusters=200)
    result = fit(simulate_documents()[0], n_clusters=1)
    with pytest.raises(mz.DataError, match="has 5 columns, but the model has 600"):
        result.predict(sparse.eye_array(5))
    with pytest.raises(mz.MixzooError, match="Simulate fewer rows at a time"):
        result.simulate(100_000)


def test_adaptation_accepts_a_fit_with_a_floor():
    counts, labels = simulate_documents(term_count=110, family=mz.Bernoulli())
    adapted = mz.adapt_fit(fit(counts[:160], mz.Bernoulli()), counts[160:], link="identity")
    assert adjusted_rand_score(labels[160:], adapted.labels) > 0.9


@pytest.mark.parametrize("term_count", [40, 600])
@pytest.mark.parametrize("divergence", ["euclidean", "gkl", "logistic"])
def test_sparse_kmeans_equals_dense_kmeans(divergence, term_count):
    counts, labels = simulate_documents(term_count=term_count, family=mz.Bernoulli())
    counts = counts.astype(float)
    counts.data = np.random.default_rng(0).uniform(0.8, 1, counts.nnz)  # no ties
    dense, weights = counts.toarray(), np.arange(240) % 3
    actual, expected = (
        mz.BregmanKMeans(3, divergence, n_init=3, random_state=0).fit(data, sample_weight=weights)
        for data in (counts, dense)
    )
    assert_array_equal(actual.labels_, expected.labels_)
    assert_allclose(actual.cluster_centers_, expected.cluster_centers_, atol=1e-12)
    assert actual.inertia_ == pytest.approx(expected.inertia_)
    assert_allclose(actual.transform(dense), expected.transform(counts), atol=1e-8)
    assert adjusted_rand_score(labels, expected.predict(counts)) > 0.8


def test_estimators_follow_count_vectorizer(forbid_conversion):
    counts, labels = simulate_documents()
    texts = [" ".join(f"word{j}" for j in np.repeat(np.arange(600), row)) for row in counts.toarray()]
    for estimator in (mz.MixtureClusterer(), mz.MixtureClassifier(), mz.BregmanKMeans(3, "gkl")):
        pipeline = make_pipeline(CountVectorizer(), estimator.set_params(random_state=0)).fit(texts[:160], labels[:160])
        assert adjusted_rand_score(labels[160:], pipeline.predict(texts[160:])) > 0.9


def test_clusterer_takes_only_sparse_counts():
    assert get_tags(mz.MixtureClusterer(mz.Multinomial())).input_tags.sparse
    with pytest.raises(mz.DataError, match="sparse matrix only of counts"):
        mz.MixtureClusterer().fit(simulate_documents()[0] / 7)


def test_clusterer_does_not_depend_on_row_order():
    counts, order = simulate_documents(contrast=0.5)[0], np.random.default_rng(0).permutation(240)
    first, second = (mz.MixtureClusterer(random_state=0).fit(data) for data in (counts, counts[order]))
    assert_array_equal(first.labels_[order], second.labels_)
    assert_array_equal(second.labels_, second.predict(counts[order]))
    assert second.fit_.index.equals(pd.RangeIndex(240))
