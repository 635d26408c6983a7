"""The parameters of a fit or a posterior as tables, including the discrete ones."""

import numpy as np
import pandas as pd

from mixzoo.exporting.cluster_tables import list_cluster_tables
from mixzoo.exporting.estimate_tables import list_point_estimate_tables
from mixzoo.inference.bayes.posterior import Posterior
from mixzoo.inference.results import Fit

_INDEX_NAMES = ["parameter", "of", "cluster"]
_PROBABILITY_SUFFIX = "_probability"


def tabulate_fit_parameters(fit: Fit) -> pd.DataFrame:
    """The continuous parameters with any standard errors and their `status`, then the `value` of each discrete one."""
    errors = fit.quick_standard_errors
    if isinstance(errors, str):
        frame = next(list_point_estimate_tables(fit, errors)).frame.reorder_levels(["Parameter", "Of", "Class"])
        table = frame.rename_axis(_INDEX_NAMES).set_axis(["estimate"], axis=1).assign(status="no standard error")
    else:
        table = errors.table.assign(status=errors.status.to_numpy())
    records = [
        (*key, cluster, "discrete", str(value))
        for cluster_table in list_cluster_tables(fit)
        if cluster_table.name == "Discrete parameters"
        for key, *values in cluster_table.frame.itertuples(name=None)
        for cluster, value in zip(fit.clusters, values, strict=True)
    ]
    discrete = pd.DataFrame(records, columns=[*_INDEX_NAMES, "status", "value"]).set_index(_INDEX_NAMES)
    table = pd.concat([table, discrete])
    return table.reindex(columns=["estimate", "se", "low", "high", "status", "value"])


def tabulate_posterior_modes(posterior: Posterior) -> pd.DataFrame:
    """The most probable value of each discrete parameter, such as a mode or a central ordering, and its probability."""
    dataset, rows = posterior.probabilities, []
    for name, array in dataset.data_vars.items():
        if str(name).endswith(_PROBABILITY_SUFFIX):
            continue
        if f"{name}{_PROBABILITY_SUFFIX}" in dataset:  # a list of values, with their probabilities in a second variable
            values, probabilities = array.to_numpy(), dataset[f"{name}{_PROBABILITY_SUFFIX}"].to_numpy()
        else:  # probabilities, with the values as the coordinates of the last dimension
            values, probabilities = array[array.dims[-1]].broadcast_like(array).to_numpy(), array.to_numpy()
        coordinates = [array[dim].to_numpy() for dim in array.dims[:-1]]
        for index in np.ndindex(array.shape[:-1]):
            cluster, *labels = (coordinate[i] for coordinate, i in zip(coordinates, index, strict=True))
            mode = (*index, np.nanargmax(probabilities[index]))
            rows.append((name, ", ".join(map(str, labels)), cluster, str(values[mode]), float(probabilities[mode])))
    table = pd.DataFrame(rows, columns=[*_INDEX_NAMES, "value", "probability"])
    return table.astype({"probability": float}).set_index(_INDEX_NAMES)


def tabulate_posterior_parameters(posterior: Posterior) -> pd.DataFrame:
    """The intervals of the continuous parameters, then the modes of the discrete ones."""
    return pd.concat([posterior.intervals, tabulate_posterior_modes(posterior)])
