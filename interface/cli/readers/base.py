"""The interface of the reader modules."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from mixzoo.cli.source import Source
from mixzoo.models.blocks import IndependentBlocks
from mixzoo.models.family import Family


class TrainingData(NamedTuple):
    """The arguments of `mz.select` that come from the input file. A candidate is a family or a mapping of them."""

    candidates: list[Any]
    data: Any
    weights: Any
    # If the candidates were inferred, the keys of their blocks that the options declare; otherwise None.
    declared_keys: Collection[Hashable] | None = None


class Reader(Protocol):
    """A module that reads one kind of data."""

    def read_training_data(self, source: Source, family_classes: Sequence[type[Family]]) -> TrainingData: ...

    def read_new_data(self, source: Source, blocks: IndependentBlocks) -> Any:
        """The data of `source`, in the form that the fitted `blocks` encode."""
