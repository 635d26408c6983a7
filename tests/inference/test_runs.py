import numpy as np
import pytest

import mixzoo as mz
from mixzoo.inference.em import runs as runs_module
from mixzoo.inference.em.em import EM
from mixzoo.inference.em.runs import Runs
from mixzoo.inference.em.steps import EMState, run_e_step
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.search.multistart import Search
from mixzoo.models.parameters.batch import ParameterBatch


@pytest.fixture(autouse=True)
def minimize_parameter_storage(monkeypatch):
    monkeypatch.setattr(runs_module, "MAX_STORED_BYTES", 1)


def create_runs(objectives):
    """Runs whose only parameter equals their objective."""
    param_batch = ParameterBatch(np.ones((len(objectives), 1)), ({"value": objectives},))
    return Runs.from_state(
        EMState(param_batch, objectives, objectives, None), 1, "converged", np.full(len(objectives), "init")
    )


def get_parameter(runs):
    return runs.param_batch.block_params[0]["value"].tolist()


@pytest.mark.parametrize("seed", range(10))
def test_parameters_stay_aligned_with_their_runs_after_discarding(seed):
    rng = np.random.default_rng(seed)
    batches = [rng.normal(size=5) * 30]
    runs = create_runs(batches[0])
    for _ in range(6):
        batches.append(np.where(rng.random(40) < 0.2, -np.inf, (rng.normal(size=40) * 30).round()))
        runs = Runs.concatenate([runs, create_runs(batches[-1])]).discard_params()
        for indices in (rng.permutation(len(runs))[:30], rng.random(len(runs)) < 0.5, slice(7, None)):
            subset = runs.take(indices)
            assert get_parameter(subset) == subset.objective[subset.has_params].tolist()
    objectives = np.concatenate(batches)
    assert np.array_equal(runs.objective, objectives)
    assert len(runs.param_batch) <= 20
    assert get_parameter(runs.take(runs.get_best_indices(3, 1e-9))) == np.unique(objectives)[:-4:-1].tolist()


def test_run_without_parameters_is_never_the_best():
    runs = create_runs(np.arange(40.0)).discard_params()
    runs = runs.put(np.flatnonzero(runs.has_params), create_runs(np.full(len(runs.param_batch), -5.0)))
    assert runs.objective.max() > runs.best_objective == -5
    assert get_parameter(runs.select_best_run(1)) == [-5]


@pytest.mark.parametrize("family", [mz.Gaussian(), mz.HDDC()])
def test_stored_parameters_of_a_search_reproduce_their_logliks(family):
    data = np.random.default_rng(0).normal(size=(90, 4))
    problem = EncodedData.read(mz.Mixture(family, 3), data).to_weighted_data(3, None)
    with numeric_context():
        runs = Search(EM()).run(problem, np.random.default_rng(0))
        logliks = run_e_step(problem, runs.param_batch).loglik[np.isfinite(runs.objective[runs.has_params])]
    assert logliks == pytest.approx(runs.loglik[np.isfinite(runs.eligible_objectives)])
    assert len(runs.param_batch) < len(runs) / 4
    assert runs.best_objective == runs.objective.max()
