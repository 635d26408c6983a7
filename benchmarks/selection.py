"""Selection among 126 Gaussian mixtures, beside mclust."""

import warnings

import numpy as np
import pandas as pd
from scipy.stats import gmean

import mixzoo as mz
from benchmarks.harness import find_external_file, print_table, run_benchmarks, run_r, time_over_seeds
from mixzoo.models.families.gaussian.covariance_types import COVARIANCE_TYPES

warnings.simplefilter("ignore", mz.MixzooWarning)
MCLUST_CODE = "t <- cpu(f <- Mclust(x, verbose = FALSE)); report(t, -f$bic, f$G, f$classification)"


def load_labelled_tables():
    """Yield the name, the features and the labels of each table."""
    directory = find_external_file("labelled")
    for path in sorted(directory.glob("*.csv")) if directory else []:
        frame = pd.read_csv(path)
        yield path.stem, frame.drop(columns="label"), frame["label"]


def benchmark_gaussian():
    families, rows = mz.Gaussian.grid(covariance=COVARIANCE_TYPES), []
    for name, features, _ in load_labelled_tables():
        seconds, bics = time_over_seeds(
            lambda seed, features=features: mz.select(families, features, range(1, 10), random_state=seed).best.bic
        )
        mclust_seconds, mclust_bic, *_ = (run_r("mclust", MCLUST_CODE, features) or [[np.nan, np.nan]])[0]
        rows.append(
            {"data": name, "mixzoo s": seconds, "mclust s": mclust_seconds, "ratio": mclust_seconds / seconds}
            | {"worst BIC minus mclust's": max(bics) - mclust_bic}
        )
    rows.append({"data": "geometric mean", "ratio": gmean([row["ratio"] for row in rows])})
    print_table("14 covariance types with 1 to 9 clusters: the median time and the worst BIC of three seeds", rows)


if __name__ == "__main__":
    run_benchmarks(benchmark_gaussian)
