import pytest
from sklearn.datasets import make_circles
from sklearn.decomposition import KernelPCA
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

import mixzoo as mz


@pytest.mark.parametrize("seed", [0, 1])
def test_kernel_features_separate_concentric_circles(seed):
    points, labels = make_circles(300, factor=0.3, noise=0.05, random_state=seed)
    new_points, new_labels = make_circles(100, factor=0.3, noise=0.05, random_state=seed + 10)
    clusterer = mz.MixtureClusterer(mz.HDDC(), 2, random_state=0)
    assert adjusted_rand_score(labels, clusterer.fit_predict(points)) < 0.1
    pipeline = make_pipeline(KernelPCA(10, kernel="rbf", gamma=2, random_state=0), clusterer)
    assert adjusted_rand_score(labels, pipeline.fit_predict(points)) == 1
    assert adjusted_rand_score(new_labels, pipeline.predict(new_points)) > 0.95
