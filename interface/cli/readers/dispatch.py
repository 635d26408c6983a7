"""Selects the reader for a family's `data_kind`."""

from collections.abc import Mapping, Sequence
from typing import Any

import mixzoo as mz
from mixzoo.cli.options.families import has_field
from mixzoo.cli.readers import curves, latent_trait, mixed, ordinal, rankings, regression, sequences, single_family
from mixzoo.cli.readers.base import Reader, TrainingData
from mixzoo.cli.source import Source
from mixzoo.models.blocks import IndependentBlocks
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.family import Family

READERS: dict[DataKind, Reader] = {
    DataKind.NUMERIC: single_family,
    DataKind.CATEGORICAL: single_family,
    DataKind.ORDINAL: ordinal,
    DataKind.RANKING: rankings,
    DataKind.CURVES: curves,
    DataKind.SEQUENCES: sequences,
    DataKind.REGRESSION: regression,
}


def read_training_data(
    source: Source, family_classes: Sequence[type[Family]], cluster_counts: Sequence[int], is_bayesian: bool
) -> TrainingData:
    """Read `source` for `family_classes`, or as a mixed table with inferred families if that is empty."""
    if not family_classes:
        return mixed.read_training_data(source, cluster_counts, is_bayesian)
    if is_bayesian and family_classes[0].data_kind is DataKind.REGRESSION:
        raise mz.MixzooError("A regression has no sampler. Use mixzoo fit with --formula.")
    if any(has_field(cls, "types") for cls in family_classes):
        return latent_trait.read_training_data(source, family_classes)
    return READERS[family_classes[0].data_kind].read_training_data(source, family_classes)


def get_data_kind(fit: mz.Fit | mz.Posterior) -> DataKind:
    """The kind whose reader reads new data for `fit`."""
    family = fit.model.family
    if isinstance(family, Family):
        return family.data_kind
    if isinstance(family, Mapping) and fit.blocks.is_tabular:
        # The table readers all read new columns as the fit's encoders specify, whatever their families.
        return DataKind.NUMERIC
    raise mz.MixzooError("The command line cannot read data for this model. Use mixzoo.load in Python.")


def read_new_data(source: Source, data_kind: DataKind, blocks: IndependentBlocks) -> Any:
    return READERS[data_kind].read_new_data(source, blocks)
