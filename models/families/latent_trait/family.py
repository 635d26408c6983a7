"""The latent trait family."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import DataError
from mixzoo.core.messages import Argument
from mixzoo.core.validation import validate_choice, validate_integer
from mixzoo.datasets.tables.frames import as_frame, reject_empty_columns
from mixzoo.models.component import ComponentModel, MStepOptions
from mixzoo.models.families.gaussian.gaussian import MAX_FULL_COLUMNS, Gaussian
from mixzoo.models.families.latent_trait.analyzers import FactorAnalyzerModel
from mixzoo.models.families.latent_trait.columns import COLUMN_TYPES, CONTINUOUS, COUNT, TraitEncoder, resolve_columns
from mixzoo.models.families.latent_trait.model import MAX_NODE_COUNTS, QUADRATURE_TOLERANCE, LatentTraitModel
from mixzoo.models.families.latent_trait.quadrature import FeatureRows
from mixzoo.models.families.numeric import compute_location_and_scale
from mixzoo.models.family import Family

# By number of factors: the numbers of nodes per factor that `bind` tries on one cluster, and the divisor of the spacing
# that it accepts. The divisor allows for a cluster with larger loadings, as far as the cost of more nodes permits.
NODE_COUNTS = {1: (41, 81, 161, 321), 2: (25, 35, 49, 69), 3: (17, 21, 25, 29, 35)}
SPACING_DIVISORS = {1: 4.0, 2: 1.6, 3: 1.2}
PILOT_ITERATIONS, MAX_PILOT_ROWS, MAX_WIDENINGS = 15, 5000, 2


@dataclass(frozen=True, repr=False)
class LatentTrait(Family, tag="latent-trait"):
    """Within a cluster, the columns are independent given standard normal factors z.

    Each column has the linear predictor `intercept` + `loading` · z. It is the mean of a continuous column, the
    log-rate of a Poisson count, or the log-odds of a binary or ordinal level against the previous one. On continuous
    columns alone, this is the mixture of factor analysers. Loadings are reported in the varimax rotation.

    Parameters
    ----------
    n_factors
        The number of factors; at most 3 unless every column is continuous.
    loadings
        ``"cluster"`` for loadings by cluster, or ``"shared"``.
    types
        ``"continuous"``, ``"binary"``, ``"ordinal"`` or ``"count"``, or a mapping from columns to those.
        The other columns' types are inferred from their values.
    levels
        The levels of ordinal columns, lowest first: one list, or a mapping from columns to lists.
    n_nodes
        The number of quadrature nodes per factor. By default it is refined on a one-cluster fit.
    """

    n_factors: int = 1
    loadings: str = "cluster"
    types: Any = None
    levels: Any = None
    n_nodes: int | None = None

    description = "measurements, answers and counts that depend on common factors"

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_factors", validate_integer("n_factors", self.n_factors, 1))
        validate_choice("loadings", self.loadings, ("cluster", "shared"))
        if self.types is not None:
            for kind in self.types.values() if isinstance(self.types, Mapping) else [self.types]:
                validate_choice("types", kind, COLUMN_TYPES)
        if self.n_nodes is not None:
            max_count = MAX_NODE_COUNTS.get(self.n_factors, MAX_NODE_COUNTS[1])
            object.__setattr__(self, "n_nodes", validate_integer("n_nodes", self.n_nodes, 9, max_count))

    @property
    def name(self) -> str:
        return f"LatentTrait({self.n_factors}{', shared' * (self.loadings == 'shared')})"

    def describe_assumptions(self) -> str:
        return f"columns that depend on {self.n_factors} normal factor{'s' * (self.n_factors > 1)} within a cluster"

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        frame = as_frame(data)
        reject_empty_columns(frame, weights)
        frame, weights = frame[weights > 0], weights[weights > 0]
        columns, is_shared = tuple(frame.columns), self.loadings == "shared"
        types, levels = resolve_columns(frame, weights, self.types, self.levels)
        rows = TraitEncoder(columns, types=types, levels=levels).encode(frame)
        is_continuous = np.array(types) == CONTINUOUS
        location, scale, rounding_variances = np.zeros(len(columns)), np.ones(len(columns)), np.empty(0)
        if is_continuous.any():
            gaussian = Gaussian("VVI").bind(frame.loc[:, is_continuous], weights)
            location[is_continuous], scale[is_continuous] = gaussian.location, gaussian.scale
            rounding_variances = gaussian.rounding_variances
        self._validate_dimensions(len(columns), bool(is_continuous.all()))
        if is_continuous.all():
            return FactorAnalyzerModel(columns, location, scale, self.n_factors, is_shared, rounding_variances)
        # A loading multiplies the level's index or the log-rate, so a column with a wider range needs a smaller one.
        spread = compute_location_and_scale(rows, weights)[1]
        divisors = np.where(is_continuous, 1, np.maximum(spread, np.where(np.array(types) == COUNT, 2, 1)))
        loadings = _compute_principal_loadings(rows, weights, self.n_factors) / divisors[:, np.newaxis]
        n_nodes = self.n_nodes or NODE_COUNTS[self.n_factors][0]
        model = LatentTraitModel(
            columns, types, levels, location, scale, rounding_variances, loadings, is_shared, n_nodes
        )
        return model if self.n_nodes else _refine_grid(model, rows, weights)

    def _validate_dimensions(self, n_columns: int, is_continuous: bool) -> None:
        argument = Argument("n_factors", self.n_factors)
        # Ledermann's bound: there must be no more free loadings than pairs of columns.
        min_columns = self.n_factors + math.ceil((1 + math.sqrt(1 + 8 * self.n_factors)) / 2)
        if n_columns < min_columns:
            raise DataError(
                t"{argument} is identified only with {min_columns} or more columns, but there are {n_columns}."
                t" Use fewer factors or another family."
            )
        if n_columns > MAX_FULL_COLUMNS:
            raise DataError(f"{n_columns:,} columns exceed the limit of {MAX_FULL_COLUMNS:,}; leave some out.")
        if not is_continuous and self.n_factors not in NODE_COUNTS:
            raise DataError(
                t"{argument} exceeds the limit of {max(NODE_COUNTS)} for discrete columns."
                t" Use fewer factors, or {Argument('types', 'continuous')}."
            )


def _compute_principal_loadings(rows: Array, weights: Array, n_factors: int) -> Array:
    """The correlations (column, factor) of the columns with their leading principal components."""
    location, scale = compute_location_and_scale(rows, weights)
    standardized = np.nan_to_num((rows - location) / (scale + 1e-150))
    eigenvalues, eigenvectors = np.linalg.eigh(standardized.T * weights @ standardized / weights.sum())
    return np.asarray(eigenvectors[:, -n_factors:] * np.sqrt(abs(eigenvalues[-n_factors:])))


def _refine_grid(model: LatentTraitModel, rows: Array, weights: Array) -> LatentTraitModel:
    """`model` with a grid that is finer than the coarsest accurate one at an approximate one-cluster estimate."""
    step = math.ceil(len(rows) / MAX_PILOT_ROWS)
    prepared_data, memberships = model.prepare_data(rows[::step]), weights[np.newaxis, np.newaxis, ::step] * 1.0
    params = {name: values[np.newaxis, np.newaxis] for name, values in model.get_default_params().items()}
    for n_nodes in NODE_COUNTS[model.n_factors]:
        model = replace(model, n_nodes=n_nodes)
        params = _run_pilot(model, prepared_data, params, memberships)
        error = step * model.compare_grid(model.with_finer_grid(), prepared_data, params, memberships)
        if error < QUADRATURE_TOLERANCE / 2:
            break
    model = replace(model, n_nodes=1 + round((model.n_nodes - 1) * SPACING_DIVISORS[model.n_factors]))
    for _ in range(MAX_WIDENINGS):  # rows can lie further out than normal factors would put them
        wider = model.with_wider_grid()
        if step * model.compare_grid(wider, prepared_data, params, memberships) < QUADRATURE_TOLERANCE:
            break
        model, params = wider, _run_pilot(wider, prepared_data, params, memberships)
    return model


def _run_pilot(model: LatentTraitModel, prepared_data: FeatureRows, params: Params, memberships: Array) -> Params:
    """The parameters of one cluster after `PILOT_ITERATIONS` of EM from `params`."""
    sizes, options = memberships.sum(axis=2), MStepOptions(False, 0)
    for _ in range(PILOT_ITERATIONS):
        e_step = model.create_e_step(prepared_data, params)
        e_step.accumulate_statistics(slice(0, memberships.shape[2]), memberships)
        updated = model.run_m_step(prepared_data, e_step.get_statistics(), sizes, params, options)
        params = params if model.is_degenerate(updated).any() else updated
    return params
