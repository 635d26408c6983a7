"""The estimates of a mixture's regressions as long tables, for plots and exports."""

import numpy as np
import pandas as pd

from mixzoo.inference.standard_errors.result import StandardErrors
from mixzoo.inference.uncertainty.intervals import create_parameter_index
from mixzoo.models.distribution import Distribution
from mixzoo.models.families.regression.base import BaseRegressionModel
from mixzoo.models.groups.model import get_inner_model


def list_regressions(mixture: Distribution) -> list[tuple[int, BaseRegressionModel]]:
    """The index and the model of each block that is a regression."""
    models = enumerate(map(get_inner_model, mixture.blocks.models))
    return [(index, model) for index, model in models if isinstance(model, BaseRegressionModel)]


def tabulate_parameter(mixture: Distribution, index: int, name: str, errors: StandardErrors | None) -> pd.DataFrame:
    """A row for each entry of the parameter `name` of block `index`, with a column for each of its dimensions."""
    prefix = mixture.blocks.get_prefixes()[index]
    array = mixture.params[prefix + name]
    keys = create_parameter_index({array.name: [array[dim].to_numpy() for dim in array.dims]})
    labels = pd.MultiIndex.from_product([array[dim].to_index() for dim in array.dims]).to_frame(index=False)
    table = labels.rename(columns=lambda dim: dim if dim == "cluster" else str(dim).removeprefix(prefix))
    table = table.assign(of=keys.get_level_values("of"), estimate=array.to_numpy().ravel())
    if errors is None:
        return table
    rows = errors.table.assign(status=errors.status.to_numpy()).drop(columns="estimate")
    return table.join(rows[~rows.index.duplicated()].reindex(keys).reset_index(drop=True))


def tabulate_coefficients(mixture: Distribution, index: int, errors: StandardErrors | None) -> pd.DataFrame:
    """The coefficients of block `index`, without those of a reference level or item."""
    model, table = dict(list_regressions(mixture))[index], tabulate_parameter(mixture, index, "beta", errors)
    for dim in table.columns.intersection(["level", "item"]):
        table = table[table[dim] != table[dim].iloc[0]]
    shared_terms = np.array(model.encoder.design.names)[model.layout.is_shared]
    return table.assign(is_shared=table["term"].isin(shared_terms))
