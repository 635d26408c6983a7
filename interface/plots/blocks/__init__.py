"""The plots of one block of a mixture, selected by its kind of data and its model's capabilities."""

from collections.abc import Callable, Iterator

from mixzoo.models.capabilities import HasDistinctiveTerms, HasFunctions
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.families.regression.base import BaseRegressionModel
from mixzoo.models.families.sequences.model import MarkovChainModel
from mixzoo.plots.blocks import curves, discrete, loadings, numeric, rankings, regression, scatter, sequences, terms
from mixzoo.plots.data import BlockData, Plot

# The capability that the specific plots of each kind of data require, and the function that lists them.
PLOTS_BY_DATA_KIND: dict[DataKind, tuple[type, Callable[[BlockData], Iterator[Plot]]]] = {
    DataKind.NUMERIC: (numeric.HasNormalMoments, scatter.list_plots),
    DataKind.CATEGORICAL: (discrete.HasLevelProbabilities, discrete.list_plots),
    DataKind.ORDINAL: (discrete.HasLevelProbabilities, discrete.list_plots),
    DataKind.RANKING: (rankings.HasCentralRankings, rankings.list_plots),
    DataKind.CURVES: (HasFunctions, curves.list_plots),
    DataKind.SEQUENCES: (MarkovChainModel, sequences.list_plots),
    DataKind.REGRESSION: (BaseRegressionModel, regression.list_plots),
}


def list_block_plots(block: BlockData) -> Iterator[Plot]:
    """A model without the capability gets the numeric plots, which need only the required methods."""
    if isinstance(block.model, HasDistinctiveTerms):
        yield from terms.list_plots(block)
        return
    capability, list_plots = PLOTS_BY_DATA_KIND[block.encoder.data_kind]
    yield from scatter.list_log_scale_plots(block)
    yield from list_plots(block) if isinstance(block.model, capability) else numeric.list_plots(block)
    yield from loadings.list_plots(block)
