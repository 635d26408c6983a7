"""The Markov chain family."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.formatting import format_values, to_python_scalar
from mixzoo.core.messages import Argument
from mixzoo.core.validation import validate_choice
from mixzoo.datasets.sequences.points import MISSING
from mixzoo.datasets.sequences.sequences import StateSequences, require_sequences
from mixzoo.models.component import LOG_ZERO
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.families.sequences.e_step import SequenceFeatures, split_statistics
from mixzoo.models.families.sequences.model import MarkovChainModel
from mixzoo.models.family import Family

MAX_POOLED_ITERATIONS = 500


@dataclass(frozen=True, repr=False)
class MarkovChain(Family, tag="markov-chain"):
    """`StateSequences` that follow a time-homogeneous Markov chain in each cluster.

    The first state has the probabilities `initial`. In discrete time, a step from i to j has the probability
    `transition[i, j]`. In continuous time, a jump from i to j has the rate `generator[i, j]`. Unknown states are
    marginalized with powers of the transition matrix, or with the exponential of the generator.

    Parameters
    ----------
    transitions
        The possible transitions. The others are structural zeros, which are not parameters. ``"observed"`` keeps the
        transitions and initial states that occur in the training data; ``"all"`` keeps all. With a list of pairs
        (from, to), staying in a state is also possible.
    """

    transitions: Any = "observed"

    data_kind = DataKind.SEQUENCES
    description = "sequences of states, with --state or --wide"

    def __post_init__(self) -> None:
        if isinstance(self.transitions, str) or not np.iterable(self.transitions):
            validate_choice("transitions", self.transitions, ("observed", "all"))
            return
        pairs = tuple(self.transitions)
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise MixzooError(t"{Argument('transitions')} must list pairs (from, to), not {self.transitions!r}.")
        object.__setattr__(self, "transitions", tuple(map(tuple, pairs)))

    def bind(self, data: Any, weights: Array) -> MarkovChainModel:
        sequences = require_sequences(data)
        weights = weights * (sequences.codes != MISSING).any(axis=1)
        if not weights.any():
            raise DataError("The sequences are wholly empty: no state is observed.")
        if not weights.all():
            sequences, weights = sequences[weights > 0], weights[weights > 0]
        model = _create_full_model(sequences, weights)
        if self.transitions == "all":
            return model
        features = model.prepare_data(model.encoder.encode(sequences))
        if self.transitions != "observed":
            return _restrict_to_pairs(model, self.transitions, features, sequences)
        initial, counts, _ = split_statistics(_compute_pooled_statistics(model, features, weights), len(model.states))
        # Together, the entries below the threshold explain under a tenth of any sequence, which so stays possible.
        threshold = 0.1 * min(1.0, weights.min()) / (counts.size + initial.size)
        mask = (counts > threshold) & model.transition_mask
        if not model.has_generator:
            mask |= np.diag(~mask.any(axis=1))
        return replace(model, initial_mask=initial > threshold, transition_mask=mask)


def _create_full_model(sequences: StateSequences, weights: Array) -> MarkovChainModel:
    """The model without structural zeros. It simulates sequences at the times of the longest one."""
    times, codes, state_count = sequences.times, sequences.codes, len(sequences.states)
    durations = np.nanmax(times, axis=1) - times[:, 0]
    simulation_times = times[durations.argmax()][~np.isnan(times[durations.argmax()])]
    mask, rate = np.ones((state_count, state_count), bool), 1.0
    if sequences.timing != "discrete":
        np.fill_diagonal(mask, False)
        change_counts = ((np.diff(codes) != 0) & (codes[:, 1:] != MISSING)).sum(axis=1)
        rate = float((weights @ change_counts or 1) / (weights @ durations or 1) / state_count)
    if sequences.timing == "continuous":
        simulation_times = np.unique(simulation_times[[0, -1]])
    layout = sequences.states, sequences.timing, sequences.step, sequences.dated
    return MarkovChainModel(*layout, np.ones(state_count, bool), mask, simulation_times, rate)


def _add_axes(params: dict[str, Array]) -> dict[str, Array]:
    return {name: values[np.newaxis, np.newaxis] for name, values in params.items()}


def _compute_pooled_statistics(model: MarkovChainModel, features: SequenceFeatures, weights: Array) -> Array:
    """The expected statistics under the one-cluster estimate. They are exact counts if no state is unknown."""
    pooled = features._replace(matrix=scipy.sparse.csr_array((weights @ features.matrix)[np.newaxis]))
    params, previous = model.get_default_params(), np.zeros(1)
    for _ in range(MAX_POOLED_ITERATIONS):
        e_step = model.create_e_step(pooled, _add_axes(params))
        e_step.accumulate_statistics(slice(1), np.ones((1, 1, 1)))
        statistics = e_step.get_statistics()[0, 0]
        counts = statistics[: -len(model.states)]
        if abs(counts - previous).max() < 1e-6:
            break
        params, previous = model.estimate_params(statistics), counts
    return statistics


def _restrict_to_pairs(
    model: MarkovChainModel, pairs: Any, features: SequenceFeatures, sequences: StateSequences
) -> MarkovChainModel:
    if unknown_states := [state for pair in pairs for state in pair if state not in model.states]:
        raise DataError(
            t"{Argument('transitions')} names {format_values(unknown_states)}, but the states are"
            t" {format_values(model.states)}."
        )
    mask = np.eye(len(model.states), dtype=bool)
    for source, target in pairs:
        mask[model.states.index(source), model.states.index(target)] = True
    model = replace(model, transition_mask=mask & model.transition_mask)
    e_step = model.create_e_step(features, _add_axes(model.get_default_params()))
    if (is_impossible := e_step.compute_log_density(slice(None))[0, 0] < LOG_ZERO / 2).any():
        label = to_python_scalar(sequences.index[is_impossible.argmax()])
        raise DataError(
            t"Sequence {label!r} needs a transition that {Argument('transitions')} omits. Add it, or correct the data.",
            row=label,
        )
    return model
