"""The public plotting functions, and the selection of the plots that apply to a result."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, cast

import matplotlib as mpl
import xarray as xr
from matplotlib.figure import Figure

from mixzoo.aggregation.averaging import Average
from mixzoo.aggregation.predictive import Predictive
from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Advice, Argument
from mixzoo.inference.bayes.posterior import Posterior
from mixzoo.inference.results import Fit
from mixzoo.inference.selection.result import Selection
from mixzoo.inference.standard_errors.result import StandardErrors
from mixzoo.inference.three_step.result import ThreeStep
from mixzoo.inference.uncertainty.bootstrap import Bootstrap
from mixzoo.inference.uncertainty.goodness_of_fit import GoodnessOfFit
from mixzoo.inference.uncertainty.lr_test import RatioTest
from mixzoo.models.distribution import Distribution
from mixzoo.models.families.functional.fpca import FunctionalPCA
from mixzoo.models.families.sequences.fpca import SequenceFPCA
from mixzoo.plots import clere, estimates, fitting, kmeans, prediction, predictive, uncertainty
from mixzoo.plots.blocks import list_block_plots
from mixzoo.plots.blocks.curves import list_fpca_plots
from mixzoo.plots.blocks.sequences import list_encoding_plots
from mixzoo.plots.data import Plot, PlotData
from mixzoo.plots.items import list_item_plots
from mixzoo.plots.labels import format_row_noun
from mixzoo.plots.style import RC_PARAMS

CAPTIONS = {
    "criteria": "Lower is better, and the ring marks the chosen model. Candidates within a few units are near ties.",
    "memberships": "Each row or unit is a bar, split by its cluster probabilities. Solid blocks are distinct clusters.",
    "starts": "How far each start ended below the best. Several at the top suggest that the best optimum was found.",
    "covariates": "The prior probability of each cluster as a function of a covariate.",
    "groups": "The proportion of each group that belongs to each cluster.",
    "outcomes": "The distal outcomes in each cluster with 95% intervals, corrected for classification error.",
    "odds": "The factor on a cluster's odds for one more unit of a covariate. At 1, it has no effect.",
    "intervals": "Estimates with 95% intervals. Clusters differ clearly where their intervals do not overlap.",
    "traces": "The chains, end to end. They have mixed if all are stationary around the same level.",
    "predictive": "Each thin line is a data set simulated from one draw. The observed data should resemble them.",
    "checks": "Statistics of the data against their range in replicated data. Most should lie within the grey bars.",
    "stability": "How much of each cluster every replicate recovers. A mean above 0.85 is stable; below 0.6, doubtful.",
    "ratio": "The statistic among replicates of the smaller model. A far larger value supports one more cluster.",
    "residuals": "How far statistics of the data are from their expected values. Most should lie in the grey band.",
    "dependence": "Observed minus fitted correlations. Strong colours are dependence that the clusters do not explain.",
    "weights": "Each model's weight in the average. A model of weight near 0 adds nothing to the others.",
}


def plot(result: Any, kind: str | None = None, data: Any = None, y: Any = None) -> Figure:
    """Draw any result, and return the Matplotlib figure.

    Parameters
    ----------
    kind
        Which plot; by default the main one. The error for an unknown kind lists those that apply to the result.
        In a model of several blocks, ``"profiles:name"`` selects the block.
    data
        Rows to draw with the result. A fit or posterior uses its training rows by default;
        a loaded fit is drawn without rows unless its training rows are passed here.
    y
        The observed responses or classes of those rows. For an estimator, they pair with `data` by position.

    Examples
    --------
    ``mz.plot(fit, "memberships").savefig("memberships.pdf")``
    """
    kinds = []
    for candidate in _list_plots(result, data, y):
        if kind is None or (isinstance(kind, str) and kind in (candidate.kind, candidate.kind.partition(":")[0])):
            return _register_with_pyplot(_draw_plot(candidate))
        kinds.append(candidate.kind)
    accepts_data = hasattr(result, "get_params") or isinstance(result, Predictive | Distribution)
    lacks_data = accepts_data and data is None and getattr(result, "training_data", None) is None
    hint = Advice(" Some plots need data= or y=.", "") if lacks_data else ""
    if not kinds:
        raise MixzooError(t"This result has no plot of its own.{hint}", parameter="data")
    raise MixzooError(
        t"{Argument('kind')} must be one of {format_values(kinds, 60)} for this result, not {kind!r}.{hint}", value=kind
    )


def gallery(result: Any, data: Any = None, y: Any = None) -> Iterator[tuple[str, str, Figure]]:
    """The kind, caption and figure of every plot of a result. The figures are not registered with pyplot."""
    for candidate in _list_plots(result, data, y):
        yield candidate.kind, candidate.caption, _draw_plot(candidate)


def _register_with_pyplot(figure: Figure) -> Figure:
    from matplotlib import pyplot

    return pyplot.figure(FigureClass=cast(Any, lambda **_: figure))


def _draw_plot(candidate: Plot) -> Figure:
    with mpl.rc_context(RC_PARAMS):
        return candidate.draw()


def _create_plot(kind: str, draw: Callable[..., Figure], *arguments: Any) -> Plot:
    return Plot(kind, CAPTIONS[kind], partial(draw, *arguments))


def _list_plots(result: Any, data: Any, y: Any) -> Iterator[Plot]:
    if not isinstance(result, Selection) and hasattr(result, "posterior"):  # the return value of mz.sample
        result = Posterior(result)
    match result:
        case xr.DataTree() if "prior" in result.children:
            yield from _list_prior_plots(Posterior(result))
        case _ if predictive.is_check_table(result):
            yield _create_plot("checks", predictive.draw_checks, result)
        case Selection():
            yield _create_plot("criteria", fitting.draw_criteria, result)
            yield from _list_plots(result.posterior if result.posteriors else result.best, data, y)
        case Distribution() | Posterior():
            yield from _list_mixture_plots(result, PlotData.from_result(result, data, y))
        case Bootstrap():
            yield _create_plot("intervals", uncertainty.draw_bootstrap_intervals, result)
            yield _create_plot("stability", uncertainty.draw_stability, result)
        case StandardErrors():
            yield _create_plot("intervals", estimates.draw_standard_errors, result)
            if len(result.odds_ratios):
                yield _create_plot("odds", estimates.draw_error_odds_ratios, result)
        case ThreeStep():
            if result.outcome_types:
                yield _create_plot("outcomes", estimates.draw_outcomes, result)
            if len(result.odds_ratios):
                yield _create_plot("odds", estimates.draw_three_step_odds_ratios, result)
        case RatioTest():
            yield _create_plot("ratio", uncertainty.draw_ratio_test, result)
        case GoodnessOfFit():
            yield _create_plot("residuals", uncertainty.draw_residuals, result)
            if len(result.pairs):
                yield _create_plot("dependence", uncertainty.draw_dependence, result)
        case FunctionalPCA():
            yield from list_fpca_plots(result, data, y)
        case SequenceFPCA():
            yield from list_encoding_plots(result, data, y)
        case Predictive():
            yield from prediction.list_predictive_plots(result, y)
        case Average():
            yield _create_plot("weights", prediction.draw_model_weights, result)
        case _:
            yield from _list_estimator_plots(result, data, y)


def _list_mixture_plots(result: Distribution | Posterior, plot_data: PlotData) -> Iterator[Plot]:
    groups, blocks = list(plot_data.split_by_group()), list(plot_data.iterate_blocks())
    invariant_indices = {block.index for block in blocks}
    blocks += [block for group in groups for block in group.iterate_blocks() if block.index not in invariant_indices]
    block_plots = [(block.name, entry) for block in blocks for entry in list_block_plots(block)]
    kind_counts = Counter(entry.kind for _, entry in block_plots)
    for block_name, entry in block_plots:
        yield entry._replace(kind=f"{entry.kind}:{block_name}") if kind_counts[entry.kind] > 1 else entry
    for group in groups:
        yield from list_item_plots(group)
    yield from _list_weight_plots(plot_data)
    component_names = plot_data.cluster_names + ["noise"] * (result.blocks.noise is not None)
    if plot_data.memberships is not None and len(component_names) > 1:
        arguments = "Certainty of the memberships", plot_data.memberships, component_names
        row_noun = format_row_noun(result.blocks.unit_column)
        yield _create_plot("memberships", fitting.draw_stacked_probabilities, *arguments, "cluster", row_noun)
    if isinstance(result, Fit) and len(result.run_history["kind"]) > 1:
        yield _create_plot("starts", fitting.draw_starts, result)
    if isinstance(result, Posterior):
        yield _create_plot("intervals", uncertainty.draw_posterior_intervals, result)
        yield _create_plot("traces", uncertainty.draw_traces, result)
        yield _create_plot("predictive", predictive.draw_replicates, result.draws, "Posterior predictive distributions")


def _list_weight_plots(plot_data: PlotData) -> Iterator[Plot]:
    blocks = plot_data.mixture.blocks
    if blocks.groups:
        yield _create_plot("groups", fitting.draw_group_weights, plot_data)
    if blocks.weight_model and len(blocks.weight_model.columns) > bool(blocks.groups):
        yield _create_plot("covariates", fitting.draw_mixing_weights, plot_data)


def _list_prior_plots(prior: Posterior) -> Iterator[Plot]:
    """The plots of the result of `sample_prior`."""
    yield _create_plot("predictive", predictive.draw_replicates, prior.draws, "Prior predictive distributions")
    yield _create_plot("intervals", uncertainty.draw_posterior_intervals, prior)
    yield from _list_weight_plots(
        replace(PlotData.from_result(prior), note="These are prior means and 95% intervals. ")
    )


def _list_estimator_plots(estimator: Any, data: Any, y: Any) -> Iterator[Plot]:
    """Estimators are identified by their fitted attributes, so that other plots do not import scikit-learn."""
    type_name = type(estimator).__name__
    if not hasattr(estimator, "get_params"):
        raise MixzooError(
            t"plot takes a result of mixzoo, such as a fit or a fitted estimator, not {type_name}.", parameter="result"
        )
    if hasattr(estimator, "mixture_"):
        yield from _list_classifier_plots(estimator, data, y)
    elif hasattr(estimator, "fit_"):
        yield from _list_mixture_plots(estimator.fit_, PlotData.from_result(estimator.fit_, data, y))
    elif hasattr(estimator, "cluster_centers_"):
        yield from kmeans.list_plots(estimator, data)
    elif hasattr(estimator, "coefficients_"):
        yield from clere.list_plots(estimator, data, y)
    elif hasattr(estimator, "candidates_"):
        yield from prediction.list_consensus_plots(estimator, data, y)
    else:
        raise MixzooError(
            t"plot takes a fitted estimator of mixzoo, and this {type_name} is not one.", parameter="result"
        )


def _list_classifier_plots(estimator: Any, data: Any, y: Any) -> Iterator[Plot]:
    from mixzoo.estimators.mixtures import validate_mixture_input

    if estimator.mixture_ is not None:  # otherwise each class has a mixture of its own
        classes = list(map(str, estimator.component_classes_))
        component_names = [
            f"{name} ({classes[: k + 1].count(name)})" if classes.count(name) > 1 else name
            for k, name in enumerate(classes)
        ]
        plot_data = PlotData.from_result(
            estimator.mixture_, None if data is None else validate_mixture_input(estimator, data, reset=False)
        )
        yield from _list_mixture_plots(estimator.mixture_, replace(plot_data, cluster_names=component_names))
    if data is not None and y is not None:
        yield prediction.create_confusion_plot(
            estimator.classes_, lambda: (estimator.predict(data), prediction.pair_response_with_rows(y, data))
        )
