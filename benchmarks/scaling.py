"""CPU time and peak memory of a default fit at two row counts a factor of 10 apart. Neither ratio should exceed 12.

The environment variable WORKLOADS, a comma-separated list, restricts the workloads. ROW_COUNT sets the smaller size.
"""

import os
import sys
import tracemalloc
import warnings
from functools import partial

import mixzoo as mz
from benchmarks.harness import measure_min_time, print_table
from benchmarks.workloads import WORKLOADS, is_selected, simulate_supervised_table

ROW_COUNT = int(os.environ.get("ROW_COUNT", "5000"))


def measure_allocated_memory(call):
    """Return the peak megabytes that `call()` allocates. Resident memory is too coarse for the smaller size."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def measure_scaling(create_table, fit):
    small, large = (partial(fit, create_table(count, 10 * ROW_COUNT)) for count in (ROW_COUNT, 10 * ROW_COUNT))
    small()  # loads the kernels, as do the untimed calls below
    small_megabytes, large_megabytes = measure_allocated_memory(small), measure_allocated_memory(large)
    small_seconds, large_seconds = measure_min_time(small, 1), measure_min_time(large, 1)
    return {
        "seconds": large_seconds,
        "time ratio": large_seconds / small_seconds,
        "peak MB": large_megabytes,
        "memory ratio": large_megabytes / small_megabytes,
    }


def fit_clere(table):
    return mz.CLERERegressor(random_state=0).fit(table.filter(like="x"), table["y"])


def benchmark_scaling():
    cases = {name: (workload.create_table, workload.fit) for name, workload in WORKLOADS.items()}
    cases["CLERE"] = (simulate_supervised_table, fit_clere)
    rows = []
    for name in filter(is_selected, cases):
        rows.append({"workload": name} | measure_scaling(*cases[name]))
        print(rows[-1], file=sys.stderr)
    print_table(f"A default fit to {10 * ROW_COUNT:,} rows, and its ratios to {ROW_COUNT:,} rows", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", mz.MixzooWarning)
    benchmark_scaling()
