"""Parallel backends reproduce the serial result, and Ctrl-C stops the workers."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from sklearn.linear_model import Ridge

import mixzoo as mz
from mixzoo.inference.em import steps


def run_analysis():
    selection = mz.select(mz.DSO(), mz.datasets.load_aeres(), range(1, 5), random_state=0)
    return selection.table, mz.bootstrap(selection.best, 120, random_state=0).table


@pytest.mark.slow
def test_fit_to_partitions_survives_the_loss_of_a_worker(monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(np.arange(4000) // 3000 * 3)})
    model, labels = mz.Mixture(mz.Gaussian("VVI"), 2), (table["x"] > 0).to_numpy()
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        holders, iterations = [], itertools.count()

        def kill_worker_that_holds_partitions():
            if next(iterations) == 2:
                holders.append(max(client.has_what().items(), key=lambda item: len(item[1])))
                os.kill(client.run(os.getpid)[holders[0][0]], signal.SIGKILL)

        monkeypatch.setattr(steps, "update_progress", kill_worker_that_holds_partitions)
        fit = mz.fit(model, dd.from_pandas(table, 6), init=labels, max_iter=10, tol=0)
        monkeypatch.undo()
    assert holders[0][1]
    assert fit.loglik == pytest.approx(mz.fit(model, table, init=labels, max_iter=10, tol=0).loglik, abs=1e-6)


@pytest.mark.slow
def test_dask_reproduces_serial_result_after_worker_loss():
    serial = run_analysis()
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        worker_pid, worker_killed, finished = max(client.run(os.getpid).values()), threading.Event(), threading.Event()

        def kill_worker_when_busy():
            def count_busy_workers(dask_scheduler):
                return sum(len(worker.processing) > 0 for worker in dask_scheduler.workers.values())

            while not finished.wait(0.02):
                if client.run_on_scheduler(count_busy_workers) == 2:
                    os.kill(worker_pid, signal.SIGTERM)
                    return worker_killed.set()

        with joblib.parallel_config(backend="dask"):
            uninterrupted = run_analysis()
            (killer_thread := threading.Thread(target=kill_worker_when_busy)).start()
            try:
                interrupted = run_analysis()
            finally:
                finished.set()
                killer_thread.join()
    assert worker_killed.is_set()
    for tables in (uninterrupted, interrupted):
        assert all(actual.equals(expected) for actual, expected in zip(tables, serial, strict=True))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::mixzoo.ConvergenceWarning")
@pytest.mark.parametrize("backend", ["multiprocessing", "threading"])
def test_joblib_backends_reproduce_serial_result(backend):
    data = mz.datasets.load_faithful()[:80]
    X, y = data[["eruptions"]], data["waiting"]

    def run_analyses(n_jobs):
        options = {"random_state": 0, "n_jobs": n_jobs}
        selection = mz.select(mz.Gaussian(), data, [1, 2], **options)
        return [
            selection.table["bic"],
            mz.bootstrap(selection.best, 20, **options).table,
            mz.sample(selection.best.model, data, draws=8, tune=4, thin=1, **options).posterior["mean"],
            mz.CobraRegressor([Ridge()], **options).fit(X, y).predict(X),
        ]

    with joblib.parallel_config(backend=backend):
        results = run_analyses(2)
    for result, expected in zip(results, run_analyses(1), strict=True):
        assert_array_equal(result, expected)


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_sigint_interrupts_bootstrap(n_jobs):
    code = (
        "import signal, mixzoo as mz; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "fit = mz.fit(mz.Mixture(mz.DSO(), 3), mz.datasets.load_bfi(), n_init=1)\n"
        f"print(flush=True); mz.bootstrap(fit, 100_000, n_init=60, n_jobs={n_jobs})"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            time.sleep(2)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]  # a batch alone would take minutes
        finally:
            process.kill()


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
@pytest.mark.parametrize("phase", ["spawning", "starting", "running"])
def test_ctrl_c_exits_with_code_130_and_leaves_no_workers(phase):
    # Like a terminal, the program signals its whole process group, which is created for this test.
    delay = {"spawning": 0, "starting": 0.08, "running": 5}[phase]
    code = f"""
import multiprocessing, os, signal, sys, threading, time
from mixzoo.inference.parallel import run_tasks

def send_interrupt():
    while not multiprocessing.active_children():
        time.sleep(0.0005)
    time.sleep({delay})
    os.killpg(0, signal.SIGINT)

signal.signal(signal.SIGINT, lambda *_: sys.exit(130))
threading.Thread(target=send_interrupt, daemon=True).start()
run_tasks([time.sleep] * 4, 100, 2)
"""
    # Workers inherit the output pipes, so a worker that outlives the program makes this time out.
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, start_new_session=True, timeout=60)
    assert process.returncode == 130, process.stderr
