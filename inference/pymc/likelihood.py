"""The pointwise log-likelihood of a mixture, its gradient and random draws, on NumPy arrays."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.inference.em.steps import SufficientStatistics, run_e_step
from mixzoo.inference.pymc.block import PyMCBlock
from mixzoo.inference.pymc.observations import Observations
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.e_steps.scoring import ScoredChunk
from mixzoo.models.noise import compute_noise_weights
from mixzoo.models.parameters.batch import ParameterBatch


class Evaluation(NamedTuple):
    """An E step on the unique rows, with a run axis of length 1."""

    param_batch: ParameterBatch
    logp: Array  # (run, row)
    memberships: Array  # (run, component, row), times the rows' counts
    statistics: SufficientStatistics


@dataclass(eq=False)
class Likelihood:
    """Its `inputs` are the mixing weights followed by each block's inputs, all shaped (cluster, ...)."""

    observations: Observations
    blocks: Sequence[PyMCBlock]
    # The last matrix and the last E step, each with its key. A gradient follows the value at the same point.
    _matrix_cache: tuple[bytes, Observations] | None = field(default=None, init=False)
    _e_step_cache: tuple[WeightedData, list[bytes], Evaluation | None] | None = field(default=None, init=False)

    def to_param_batch(self, inputs: Sequence[Array]) -> ParameterBatch:
        """The parameters, from `inputs` shaped (run, cluster, ...)."""
        block_params = tuple(block.to_params(*values) for block, values in self._group_by_block(inputs))
        return ParameterBatch(inputs[0], block_params)

    def compute_logp(self, matrix: Array, *inputs: Array) -> list[Array]:
        """Each row's log-density times its weight. After an overflow it is -inf, which NUTS calls a divergence."""
        observations = self._read_matrix(matrix)
        data = observations.training_data
        if (evaluation := self._evaluate(observations.unique_data, inputs)) is None:
            return [np.full(len(matrix), -np.inf)]
        return [evaluation.logp[0, data.unique_rows.inverse_indices] * data.weights]

    def compute_gradients(self, cotangent: Array, matrix: Array, *inputs: Array) -> list[Array]:
        """The gradient of ``cotangent @ logp`` in each float input."""
        observations = self._read_matrix(matrix)
        data, unique_data = observations.training_data, observations.unique_data
        if (cotangent == 1).all():
            return self._differentiate(unique_data, inputs)
        # The kernels take non-negative counts.
        counts = np.bincount(data.unique_rows.inverse_indices, cotangent * data.weights)
        positive, negative = (
            self._differentiate(replace(unique_data, counts=np.maximum(sign * counts, 0)), inputs) for sign in (1, -1)
        )
        return [first - second for first, second in zip(positive, negative, strict=True)]

    def sample_matrix(self, seed: Array, *inputs: Array) -> list[Array]:
        """A replicate of the observations, with their missing values and known labels."""
        with np.errstate(all="ignore"):
            params = self.to_param_batch(_add_run_axis(inputs)).take(0)
            replicate = self.observations.weighted_data.simulate_replicate(params, np.random.default_rng(int(seed)))
        return [self.observations.replicate_to_matrix(replicate.rows)]

    def _read_matrix(self, matrix: Array) -> Observations:
        key, cache = matrix.tobytes(), self._matrix_cache
        if cache is None or cache[0] != key:
            cache = self._matrix_cache = key, self.observations.with_matrix(matrix)
        return cache[1]

    def _group_by_block(self, inputs: Sequence[Array]) -> list[tuple[PyMCBlock, list[Array]]]:
        remaining = iter(inputs[1:])
        return [(block, list(islice(remaining, len(block.inputs)))) for block in self.blocks]

    def _evaluate(self, weighted_data: WeightedData, inputs: Sequence[Array]) -> Evaluation | None:
        """The E step, or None if the log-likelihood is not finite."""
        key, cache = [array.tobytes() for array in inputs], self._e_step_cache
        if cache is not None and cache[0] is weighted_data and cache[1] == key:
            return cache[2]
        chunks, evaluation = [], None

        def record_chunk(chunk: ScoredChunk, counts: Array) -> Array:
            chunks.append(chunk)
            return chunk.logp

        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            param_batch = self.to_param_batch(_add_run_axis(inputs))
            state = run_e_step(weighted_data, param_batch, record_chunk)
            if np.isfinite(state.loglik[0]):
                logp = np.concatenate([chunk.logp for chunk in chunks], axis=1)
                memberships = np.concatenate([chunk.memberships for chunk in chunks], axis=2)
                evaluation = Evaluation(param_batch, logp, memberships, state.statistics)
        self._e_step_cache = weighted_data, key, evaluation
        return evaluation

    def _differentiate(self, weighted_data: WeightedData, inputs: Sequence[Array]) -> list[Array]:
        if not weighted_data.total_weight or (evaluation := self._evaluate(weighted_data, inputs)) is None:
            return [np.zeros_like(array) for array in inputs if array.dtype.kind == "f"]
        param_batch, _, memberships, statistics = evaluation
        sizes, block_params = statistics.values[..., 0], weighted_data.blocks.get_block_params(param_batch)
        with np.errstate(all="ignore"):
            gradients = [sizes / param_batch.weights]
            if weighted_data.blocks.noise is not None:
                gradients[0] -= memberships[:, -1:].sum(axis=2) / compute_noise_weights(param_batch.weights)
                memberships = memberships[:, :-1]
            for index, (block, values) in enumerate(self._group_by_block(_add_run_axis(inputs))):
                prepared_data, block_statistics = weighted_data.prepared_data[index], statistics.get_block(index)
                e_step = EStepResult(prepared_data, block_params[index], block_statistics, sizes, memberships)
                gradients += block.compute_gradients(e_step, *values)
        # A gradient is non-finite only on the boundary of a parameter's range, where its transform is flat.
        return [np.where(np.isfinite(gradient[0]), gradient[0], 0) for gradient in gradients]


def _add_run_axis(inputs: Sequence[Array]) -> list[Array]:
    return [np.array(array[np.newaxis], order="C") for array in inputs]
