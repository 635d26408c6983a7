"""The predicted random effects of a growth mixture's units."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.models.distribution import Distribution
from mixzoo.models.families.regression.growth.model import GrowthModel
from mixzoo.models.parameters.labels import create_index


def predict_random_effects(
    fit: Distribution, data: Any, *, cluster: Hashable = None, covariates: Any = None, groups: Any = None
) -> pd.DataFrame:
    """Each unit's conditional mean deviation from its cluster's coefficients, with a column for each random term.

    Parameters
    ----------
    fit
        A mixture that has a `Regression` with `random`. The columns of several are labelled (response, term).
    data
        A long table of any units, which need not be the training units.
    cluster
        The cluster to condition on. By default the clusters are averaged with the unit's membership probabilities.
    covariates, groups
        As for `predict_proba`.
    """
    models = fit.blocks.models if isinstance(fit, Distribution) else ()
    if not any(isinstance(model, GrowthModel) for model in models):
        raise MixzooError(
            "predict_random_effects needs a fit of a Regression with random=, whose parameters do not differ between"
            " groups.",
            parameter="fit",
        )
    if cluster is not None and cluster not in fit.clusters:
        raise MixzooError(
            f"cluster must be one of {format_values(fit.clusters)}, not {cluster!r}.", parameter="cluster"
        )
    data, index, covariates, groups = fit.blocks.align(data, covariates, groups)
    rows = fit.blocks.encode(data, covariates, groups)
    if cluster is None:
        memberships = fit.condition_on_clusters(rows, fit.evaluate(rows)[1])[1]
    else:
        memberships = np.eye(fit.n_clusters)[fit.clusters.index(cluster)]
    tables = {
        model.encoder.variables[0]: pd.DataFrame(
            np.vecmat(memberships, model.predict_random_effects(block_rows, params)),
            index,
            create_index(model.encoder.random_design.names).rename("random_term"),
        )
        for model, block_rows, params in zip(models, rows, fit.block_params, strict=False)
        if isinstance(model, GrowthModel)
    }
    return pd.concat(tables, axis=1) if len(tables) > 1 else tables.popitem()[1]
