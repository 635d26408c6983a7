import numpy as np
import pytest
from cases import CASES

import mixzoo as mz
from mixzoo.inference.uncertainty.replicate_labels import label_replicates
from mixzoo.models.distribution import Distribution
from mixzoo.models.families.exponential.model import ExponentialModel
from mixzoo.models.parameters.batch import ParameterBatch


def assert_matches_separate_labels(case, **options):
    fits = []
    for seed in range(4):
        data = case.simulate(np.arange(120) % 2, np.random.default_rng(seed))
        fits.append(mz.fit(mz.Mixture(case.family, 2), data, init=np.arange(120) % 2, **options))
    estimate, batches = fits[0], [fit.param_batch for fit in fits[1:]]
    actual = label_replicates(estimate, estimate.params, ParameterBatch.join(batches))
    assert "weight" in actual
    for index, batch in enumerate(batches):
        expected = Distribution(estimate.blocks, batch, estimate.clusters).params.reindex_like(estimate.params)
        for name, values in actual.data_vars.items():
            if values.dtype.kind == "f":
                np.testing.assert_allclose(values[index], expected[name], atol=1e-12)
            else:
                np.testing.assert_array_equal(values[index], expected[name])


@pytest.mark.filterwarnings("ignore::mixzoo.MixzooWarning")
@pytest.mark.parametrize("name", ["Gaussian", "HDDC", "DSO", "ISR"])
def test_replicates_equal_those_labelled_separately(name):
    assert_matches_separate_labels(CASES[name])


def test_log_odds_are_against_the_first_cluster_of_each_replicate():
    assert_matches_separate_labels(CASES["Poisson"], covariates=np.random.default_rng(0).normal(size=(120, 1)))


def test_labels_that_depend_on_other_clusters_are_not_pooled(monkeypatch):
    params_to_dataset = ExponentialModel.params_to_dataset

    def label_contrasts(model, params):
        dataset = params_to_dataset(model, params)
        return dataset - dataset.isel(cluster=0)

    monkeypatch.setattr(ExponentialModel, "params_to_dataset", label_contrasts)
    assert_matches_separate_labels(CASES["Poisson"])
