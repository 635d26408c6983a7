"""Dask partitions and threads: `python -m benchmarks.large_data [threads] [iteration] [memory]`. Times are elapsed."""

import os
import resource
import signal
import tempfile
import threading
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import mixzoo as mz
from benchmarks.harness import print_table, run_benchmarks
from mixzoo.inference.em.steps import run_e_step

CLUSTER_COUNT, COLUMN_COUNT, PARTITION_ROWS = 5, 10, 250_000
MEANS = np.random.default_rng(0).normal(size=(CLUSTER_COUNT, COLUMN_COUNT))
MODEL = mz.Mixture(mz.Gaussian("VVV"), CLUSTER_COUNT)
WORKER_MEMORY, WORKER_COUNT = 750e6, int(os.environ.get("WORKER_COUNT", 2))  # for the part "memory"


def simulate_table(row_count, seed, separation=1.0, cluster=None):
    rng = np.random.default_rng(seed)
    labels = rng.integers(CLUSTER_COUNT, size=row_count) if cluster is None else cluster
    return pd.DataFrame(separation * MEANS[labels] + rng.normal(size=(row_count, COLUMN_COUNT))).add_prefix("x")


def measure_elapsed(call):
    start, result = time.perf_counter(), call()
    return time.perf_counter() - start, result


def benchmark_threads():
    table, rows = simulate_table(1_000_000, 1), []
    counts = pd.DataFrame(np.random.default_rng(1).poisson(np.exp(table / 2)))
    cases = {
        "Gaussian": (mz.Gaussian("VVV"), table),
        "Poisson": (mz.Poisson(), counts),
        "Categorical": (mz.Categorical(), counts.clip(upper=4)),
        "Regression": (
            mz.Regression("x0 ~ x1 + x2 + x3"),
            table.assign(x0=table.x0 / 4 + table.x1 * (table.index % 5)),
        ),
    }
    for name, (family, data) in cases.items():
        model = mz.Mixture(family, CLUSTER_COUNT)
        mz.fit(model, data[:10_000], n_init=1, random_state=0)  # loads the kernels
        row = {"family": name}
        for call, options in {"default": {}, "50 iterations": {"n_init": 1, "max_iter": 50, "tol": 0}}.items():
            (serial_seconds, serial), (seconds, threaded) = (
                measure_elapsed(partial(mz.fit, model, data, random_state=0, n_jobs=n_jobs, **options))
                for n_jobs in (1, 2)
            )
            assert serial.params.identical(threaded.params)
            row |= {f"{call}: seconds": serial_seconds, f"{call}: ratio": serial_seconds / seconds}
        rows.append(row)
    print_table("A million rows, 10 columns and 5 clusters: one thread, and its ratio to two", rows)


@contextmanager
def write_partitions(partition_count):
    """A directory of Parquet files, each of which has the rows of one cluster."""
    with tempfile.TemporaryDirectory() as directory:
        for index in range(partition_count):
            table = simulate_table(
                PARTITION_ROWS, index, separation=2, cluster=index * CLUSTER_COUNT // partition_count
            )
            table.to_parquet(Path(directory) / f"{index}.parquet", compression=None, use_dictionary=False)
        yield directory


@contextmanager
def start_client(worker_count, memory_limit):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=worker_count, memory_limit=memory_limit, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def benchmark_iteration():
    rows = []
    for partition_count in (5, 20):
        with write_partitions(partition_count) as directory:
            fit = mz.fit(MODEL, dd.read_parquet(directory), max_iter=2, tol=0, n_init=1, random_state=0)
            for worker_count in (1, 2):
                row = {"million rows": partition_count * PARTITION_ROWS / 1e6, "workers": worker_count}
                for name, memory_limit in {"reread": 0, "in memory": 12e9 / worker_count}.items():
                    with start_client(worker_count, memory_limit):
                        problem = fit.open_partitions()
                        calls = [partial(run_e_step, problem, fit.param_batch)] * 3
                        row[name] = min(measure_elapsed(call)[0] for call in calls)
                rows.append(row)
    print_table("Seconds of one iteration", rows)


def benchmark_memory():
    partition_count = -(-int(4 * WORKER_COUNT * WORKER_MEMORY / (8 * COLUMN_COUNT * PARTITION_ROWS)) // 5) * 5
    with write_partitions(partition_count) as directory, start_client(WORKER_COUNT, WORKER_MEMORY) as client:
        initial_pids, finished = set(client.run(os.getpid).values()), threading.Event()

        def kill_worker_during_em():
            while not finished.wait(1):
                if client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > 25 * partition_count:
                    return os.kill(max(initial_pids), signal.SIGKILL)

        threading.Thread(target=kill_worker_during_em).start()
        try:
            seconds, fit = measure_elapsed(lambda: mz.fit(MODEL, dd.read_parquet(directory), random_state=0))
        finally:
            finished.set()
        lost_count = len(initial_pids - set(client.run(os.getpid).values()))
    errors = abs(fit.params["mean"].to_numpy()[:, np.newaxis] - 2 * MEANS).max(axis=2).min(axis=0)
    row = {
        "million rows": fit.n_obs / 1e6,
        "data / memory limit": fit.n_obs * COLUMN_COUNT * 8 / (WORKER_COUNT * WORKER_MEMORY),
        "workers lost": lost_count,
        "iterations": fit.n_iter,
        "seconds": seconds,
        "client's peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "largest error of a mean": errors.max(),
    }
    print_table(f"The default fit on {WORKER_COUNT} worker(s)", [row])


if __name__ == "__main__":
    run_benchmarks(benchmark_threads, benchmark_iteration, benchmark_memory)
