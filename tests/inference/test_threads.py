"""Threads share the rows of a large E step, and change no result."""

import threading

import numpy as np
import pytest
from cases import CASES
from numpy.testing import assert_allclose, assert_array_equal

import mixzoo as mz
from mixzoo.core import threads
from mixzoo.inference import weighted_data
from mixzoo.inference.em import steps
from mixzoo.inference.parallel import numeric_context
from mixzoo.models.e_steps import scoring


@pytest.fixture(autouse=True)
def provide_two_cores(monkeypatch):
    monkeypatch.setattr(threads.joblib, "cpu_count", lambda: 2)


@pytest.mark.parametrize(
    "name",
    ["Gaussian", "StudentT", "HDDC", "LogNormal", "Poisson", "Multinomial", "DSO", "ZeroInflated Gamma", "Regression"],
)
def test_segments_sum_to_one_pass(name, monkeypatch):
    monkeypatch.setattr(weighted_data, "MIN_SEGMENT_ROWS", 16)
    monkeypatch.setattr(scoring, "MIN_SPANS_PER_SEGMENT", 1)
    fit = CASES[name].default_fit
    problem = fit.training_data.to_weighted_data(2, None)
    indices = np.arange(9000) % len(problem)
    problem = problem.take(indices, problem.counts[indices])
    assert problem.max_segment_count > 1
    with numeric_context(), threads.use_threads(2):
        actual = steps.run_e_step(problem, fit.param_batch)
        e_steps = problem.blocks.create_e_steps(problem.prepared_data, fit.param_batch)
        expected = steps.run_e_step(problem, fit.param_batch, e_steps=e_steps)
    assert_allclose(actual.loglik, expected.loglik, 1e-12)
    assert_allclose(actual.statistics.values, expected.statistics.values, 1e-9, 1e-8)


def test_fit_uses_threads_and_equals_the_serial_fit(monkeypatch):
    rng, thread_names, sum_rows = np.random.default_rng(0), set(), steps._sum_rows
    points = rng.normal(size=(100_000, 2)) + rng.choice([0, 5], (100_000, 1))

    def record_thread(*arguments):
        thread_names.add(threading.current_thread().name)
        return sum_rows(*arguments)

    monkeypatch.setattr(steps, "_sum_rows", record_thread)
    serial, threaded = (mz.fit(mz.Mixture(mz.Gaussian("VVV"), 2), points, random_state=0, n_jobs=n) for n in (1, 2))
    assert any(name.startswith("mixzoo") for name in thread_names)
    assert threaded.params.identical(serial.params)
    assert_array_equal(threaded.memberships, serial.memberships)
    assert_allclose(threaded.memberships, threaded.predict_proba(points), atol=1e-14)
