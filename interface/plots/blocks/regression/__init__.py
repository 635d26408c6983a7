"""The plots of a mixture of regressions."""

from collections.abc import Iterator
from functools import partial

from mixzoo.plots.blocks.regression import coefficients, fitted, residuals, trajectories
from mixzoo.plots.blocks.regression.data import RegressionData
from mixzoo.plots.data import BlockData, Plot


def list_plots(block: BlockData) -> Iterator[Plot]:
    data = RegressionData(block)
    if data.shown_columns:
        if data.encoder.group is not None and not data.is_nominal:
            yield Plot("trajectories", trajectories.CAPTION, partial(trajectories.draw_trajectories, data))
        if data.outcome_names:
            yield Plot("fitted", fitted.PROBABILITY_CAPTION, partial(fitted.draw_probabilities, data))
        else:
            yield Plot("fitted", fitted.MEAN_CAPTION, partial(fitted.draw_means, data))
    # One figure holds the coefficients of all groups.
    if not block.parent.group_index and block.model.params_to_dataset(block.params)["beta"].size:
        yield Plot("coefficients", coefficients.CAPTION, partial(coefficients.draw_coefficients, block))
    if block.rows is not None and len(data.observations.unit_indices):
        if data.is_nominal or data.is_binary:
            yield Plot("residuals", residuals.BINNED_CAPTION, partial(residuals.draw_binned_residuals, data))
        else:
            yield Plot("residuals", residuals.QUANTILE_CAPTION, partial(residuals.draw_quantile_residuals, data))
