"""Simulated state sequences of two clusters, for the conformance suite."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.datasets import StateSequences
from mixzoo.datasets.sequences.points import MISSING

STATES = ("a", "b", "c")
POINT_COUNT = 8
# By cluster, the probabilities of moving 0, 1 and 2 states along the cycle a, b, c.
SHIFT_PROBABILITIES = np.array([[0.7, 0.2, 0.1], [0.1, 0.15, 0.75]])


def simulate_sequences(labels: Array, rng: np.random.Generator, timing: str = "discrete") -> StateSequences:
    shape = len(labels), POINT_COUNT
    shifts = (rng.random((*shape, 1)) > SHIFT_PROBABILITIES[labels, np.newaxis].cumsum(axis=2)).sum(axis=2)
    times = np.tile(np.arange(float(POINT_COUNT)), (len(labels), 1))
    if timing != "discrete":
        times = rng.integers(1, 4, shape).cumsum(axis=1) / 4
    return StateSequences(times, shifts.cumsum(axis=1) % 3, STATES, pd.RangeIndex(len(labels)), timing)


def enumerate_sequences() -> StateSequences:
    return StateSequences.from_wide(list(itertools.product(STATES, repeat=POINT_COUNT)))


def mask_sequences(sequences: StateSequences, rng: np.random.Generator) -> StateSequences:
    is_missing = rng.random(sequences.codes.shape) < 0.1
    is_missing[0] = True
    return replace(sequences, codes=np.where(is_missing, MISSING, sequences.codes))


def reexpress_sequences(sequences: StateSequences) -> StateSequences:
    """The states in reverse order under other names, with another origin and unit of time."""
    codes = np.where(sequences.codes == MISSING, MISSING, len(STATES) - 1 - sequences.codes)
    step = sequences.step * (12 if sequences.timing == "discrete" else 1)
    return replace(sequences, times=12 * sequences.times + 5, codes=codes, states=("x", "y", "z"), step=step)
