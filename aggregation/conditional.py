"""A mixture as a predictor of one of its columns from the others."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.aggregation.predictive import Predictive
from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.datasets.tables.blocks import align_blocks
from mixzoo.datasets.tables.frames import as_frame
from mixzoo.inference.bayes.posterior import Posterior
from mixzoo.inference.parallel import numeric_context
from mixzoo.models.capabilities import HasConditional
from mixzoo.models.distribution import Distribution
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.predictive_mixture import PredictiveMixture

POSTERIOR_DRAW_COUNT = 100
CHUNK_SIZE = 1024  # rows

_TARGET = Argument("target")


def is_mixture_result(result: Any) -> bool:
    """Whether `Conditional` accepts `result`."""
    return isinstance(result, Distribution | Posterior) or hasattr(result, "posterior")


class Conditional:
    """Predict the column `target` of a `Fit`, a `Posterior` or a result of `sample` from the other columns.

    By default the target is the one column of the model that is absent from the data. Its values there are ignored.
    """

    def __init__(self, result: Any, target: Hashable = None) -> None:
        self.result = result if isinstance(result, Distribution | Posterior) else Posterior(result)
        self.target, self.blocks = target, self.result.blocks

    @property
    def classes_(self) -> Array | None:
        return self._get_classes(self.target)

    def predictive(self, X: Any) -> Predictive:
        """The distribution of the target given the rest of each row; for a posterior, averaged over 100 draws."""
        return self._predict_distribution(self._mixture, X)

    def predict(self, X: Any) -> Array:
        """The mean of the target, or its most probable class."""
        predictive = self.predictive(X)
        return predictive.mean if predictive.classes is None else predictive.labels

    def predict_proba(self, X: Any) -> Array:
        return self.predictive(X).probabilities.to_numpy()

    def predict_draws(self, X: Any, n: int) -> Array:
        """The means (draw, row) or probabilities (draw, row, class) under each of `n` posterior draws."""
        param_batch = (
            self.result.draws.select_evenly_spaced(n) if isinstance(self.result, Posterior) else self.result.param_batch
        )
        template = Distribution(self.blocks, param_batch.take([0]), self.result.clusters)
        mixtures = (replace(template, param_batch=param_batch.take([draw])) for draw in range(len(param_batch)))
        predictions = np.array([self._predict_distribution(mixture, X).expected for mixture in mixtures])
        return predictions[np.arange(n) % len(predictions)]

    @cached_property
    def _mixture(self) -> Distribution:
        return self.result.predictive(POSTERIOR_DRAW_COUNT) if isinstance(self.result, Posterior) else self.result

    def _locate_target(self, target: Hashable) -> tuple[int, int]:
        """The index of the block that models `target`, and the index of `target` among that block's variables."""
        locations = [
            (block_index, model.encoder.variables.index(target))
            for block_index, model in enumerate(self.blocks.models)
            if target in model.encoder.variables
        ]
        if len(locations) != 1:
            columns = format_values(self._mixture.columns)
            raise MixzooError(t"{_TARGET} must be one of the model's columns, {columns}, not {target!r}.", value=target)
        return locations[0]

    def _get_classes(self, target: Hashable) -> Array | None:
        block_index, column_index = self._locate_target(target)
        levels = self.blocks.models[block_index].encoder.get_levels(column_index)
        return None if levels is None else create_index(levels).to_numpy()

    def _mask_target(self, data: Any) -> tuple[Any, Hashable]:
        """`data` with the target missing in every row, and the name of the target."""
        data, target = align_blocks(data)[0], self.target
        if isinstance(data, Mapping):
            self._locate_target(target)
            for key, block in data.items():
                if target in getattr(block, "columns", ()):
                    return {**data, key: _mask_column(block, target)}, target
            return {**data, target: pd.Series(np.nan, align_blocks(data)[1])}, target
        columns = list(dict.fromkeys(name for model in self.blocks.models for name in model.encoder.inputs))
        predictors = [name for name in columns if name != target]
        has_only_predictors = target is not None and np.shape(data)[1:] == (len(predictors),)
        frame = as_frame(data, predictors if has_only_predictors else None)
        if target is None:
            absent_columns = [name for name in columns if name not in frame.columns]
            if len(absent_columns) != 1:
                raise MixzooError(
                    t"Set {_TARGET}, or pass all but one of the model's columns: {format_values(columns)}."
                )
            target = absent_columns[0]
        self._locate_target(target)
        return _mask_column(frame, target), target

    def _predict_distribution(self, mixture: Distribution, data: Any) -> Predictive:
        data, target = self._mask_target(data)
        data, index = align_blocks(data)
        (block_index, column_index), classes = self._locate_target(target), self._get_classes(target)
        rows, model, params = (
            self.blocks.encode(data),
            self.blocks.models[block_index],
            mixture.block_params[block_index],
        )
        if not isinstance(model, HasConditional):
            message = t"{_TARGET} must be a table column whose family has a conditional distribution, not {target!r}."
            raise MixzooError(message, value=target)
        self.target = target

        def compute_atoms(span: slice) -> PredictiveMixture:
            chunk = tuple(block[span] for block in rows)
            with numeric_context():
                chunk, memberships = mixture.condition_on_clusters(chunk, mixture.evaluate(chunk)[1])
                return model.predict_conditional(chunk[block_index], params, memberships, column_index)

        chunks = (compute_atoms(slice(start, start + CHUNK_SIZE)) for start in range(0, len(index), CHUNK_SIZE))
        expected = np.concatenate([atoms.mean if classes is None else atoms.weights for atoms in chunks])
        return Predictive(expected, index, compute_atoms if classes is None else None, classes)


def _mask_column(frame: pd.DataFrame, name: Hashable) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    frame[name] = np.nan
    return frame
