"""Component models compose: noise joins any family, and a wrapper adds groups through the public protocol alone."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixzoo as mz
from mixzoo import extending


@dataclass(frozen=True, eq=False)
class Wrapper(extending.NumericModel, tag="test.wrapper"):
    inner: extending.ComponentModel

    def prepare_data(self, rows):
        return self.inner.prepare_data(rows[:, : len(self.columns)]), rows

    def sample_observations(self, params, labels, rng):
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class GroupedModel(Wrapper, tag="test.grouped"):
    """Parameters by group, which is the last column. The groups share the mixing weights and the other blocks."""

    n_groups: int

    @property
    def encoder(self):
        return extending.NumericEncoder(self.columns, self.inner.encoder.support, extra_columns=("group",))

    @property
    def parameter_specs(self):
        specs = self.inner.parameter_specs
        return {f"{name}_{group}": specs[name] for name in specs for group in range(self.n_groups)}

    def join_params(self, by_group):
        return {f"{name}_{group}": params[name] for group, params in enumerate(by_group) for name in params}

    def split_params(self, params):
        names = self.inner.parameter_specs
        return [{name: params[f"{name}_{group}"] for name in names} for group in range(self.n_groups)]

    def get_default_params(self):
        return self.join_params([self.inner.get_default_params()] * self.n_groups)

    def create_e_step(self, prepared_data, params):
        e_steps = [self.inner.create_e_step(prepared_data[0], subset) for subset in self.split_params(params)]
        return GroupedEStep(e_steps, prepared_data[1][:, -1] == np.c_[: self.n_groups])

    def run_m_step(self, prepared_data, statistics, sizes, previous, options):
        pairs = zip(np.split(statistics, self.n_groups, axis=2), self.split_params(previous), strict=True)
        return self.join_params(
            self.inner.run_m_step(prepared_data[0], values[..., :-1], values[..., -1], params, options)
            for values, params in pairs
        )


class GroupedEStep(extending.EStep):
    def __init__(self, e_steps, masks):
        self.e_steps, self.masks, self.sizes = e_steps, masks, [0] * len(masks)

    def compute_log_density(self, span):
        pairs = zip(self.e_steps, self.masks, strict=True)
        return sum(e_step.compute_log_density(span) * mask[span] for e_step, mask in pairs)

    def accumulate_statistics(self, span, memberships):
        for group, e_step in enumerate(self.e_steps):
            e_step.accumulate_statistics(span, memberships * self.masks[group, span])
            self.sizes[group] += memberships @ self.masks[group, span]

    def get_statistics(self):
        pairs = zip(self.e_steps, self.sizes, strict=True)
        return np.dstack([array for e_step, sizes in pairs for array in (e_step.get_statistics(), sizes)])


@pytest.fixture
def declare_family(monkeypatch):
    """Replaces `Geometric`'s `bind`, so that no family is added to the registry."""

    def declare(bind, extra_columns=()):
        monkeypatch.setattr(mz.Geometric, "bind", lambda self, data, weights: bind(data, weights))
        monkeypatch.setattr(mz.Geometric, "extra_columns", extra_columns)
        return mz.Geometric()

    return declare


def test_noise_component_joins_any_family():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(-4, 1, 600), rng.normal(4, 1, 300), rng.uniform(-30, 30, 100)]
    fit = mz.fit(mz.Mixture(mz.Gaussian(), 2, noise=True), x, random_state=0)
    means, variances = fit.params["mean"].to_numpy(), fit.params["variance"].to_numpy()
    densities = fit.weights @ stats.norm.pdf(x, means, np.sqrt(variances))
    assert fit.loglik == pytest.approx(np.log(densities + fit.noise_weight / np.ptp(x)).sum())
    assert fit.n_params == 6
    assert fit.noise_weight == pytest.approx(0.1, abs=0.02)
    assert means.ravel() == pytest.approx([-4, 4], abs=0.2)


def test_a_wrapper_frees_some_columns_by_group(declare_family):
    rng = np.random.default_rng(0)
    cluster, group = 1 * (rng.random(2000) < 0.3), rng.integers(2, size=2000)
    rates = np.array([[2.0, 5.0], [20.0, 9.0]])  # (cluster, group)
    frame = pd.DataFrame({"x": rng.normal(4.0 * cluster), "y": rng.poisson(rates[cluster, group]), "group": group})
    family = declare_family(
        lambda data, weights: GroupedModel(("y",), mz.Poisson().bind(data[["y"]], weights), 2), ("group",)
    )
    fit = mz.fit(mz.Mixture({"x": mz.Gaussian(), "y": family}, 2), frame, random_state=0)
    model = fit.blocks.models[1]
    by_group = [model.inner.params_to_dataset(params)["rate"] for params in model.split_params(fit.block_params[1])]
    assert np.hstack(by_group) == pytest.approx(rates, rel=0.06)
    assert fit.n_params == 1 + 4 + 4
