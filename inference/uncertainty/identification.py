"""Local identification of a discrete mixture: degrees of freedom, then the rank of the Jacobian.

A mixture is locally identified where the Jacobian of its outcome probabilities has rank `n_params`
(Goodman 1974). The rank is taken at random interior parameters, so it is the generic rank and does not
depend on estimates that lie on the boundary. Each row of the Jacobian is proportional to the score of one
outcome, so a sample of outcomes, drawn with the training rows' missing values, labels and covariates, suffices.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import log_softmax, softmax

from mixzoo.core.arrays import Array
from mixzoo.core.serialization import Saveable
from mixzoo.core.unique_rows import find_unique_rows
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.component import ComponentModel
from mixzoo.models.identification import DiscreteStructure, HasDiscreteStructure, Parameterization
from mixzoo.models.parameters.batch import ParameterBatch

MAX_JACOBIAN_PARAMS = 1000
OUTCOMES_PER_PARAM = (2, 8, 24)  # one sample each, while the rank is deficient and still increases
DIFFERENCE_STEP = 1e-5  # central differences then have an error near 1e-10
RANK_TOLERANCE = 1e-8  # relative to the largest singular value


@dataclass(frozen=True)
class Identification(Saveable, tag="identification"):
    """Whether the data can determine a discrete mixture's parameters.

    Attributes
    ----------
    n_params
        The number of free continuous parameters.
    degrees_of_freedom
        An upper bound on the number of free outcome probabilities; it may be infinite.
    rank
        The generic rank of the Jacobian of those probabilities, or None if it was not computed.
    """

    n_params: int
    degrees_of_freedom: float
    rank: int | None

    ADVICE: ClassVar[str] = "Other estimates fit equally well; use fewer clusters or more variables."

    @property
    def is_identified(self) -> bool | None:
        """None if the degrees of freedom suffice and the rank was not computed."""
        if self.n_params > self.degrees_of_freedom:
            return False
        return None if self.rank is None else self.rank == self.n_params

    @property
    def is_saturated(self) -> bool:
        """Whether no degree of freedom remains for a test of fit."""
        return self.rank is not None and self.rank >= self.degrees_of_freedom

    def describe(self) -> str:
        """The result of the check, with its reason."""
        if self.n_params > self.degrees_of_freedom:
            count = f"{self.degrees_of_freedom:.0f} degree{'s' * (self.degrees_of_freedom != 1)} of freedom"
            return f"not identified: {self.n_params} parameters, but {count}"
        if self.rank is None:
            return "not checked for identification beyond its degrees of freedom"
        if self.rank < self.n_params:
            return f"not identified: {self.n_params} parameters, but the Jacobian has rank {self.rank}"
        return "locally identified"


def check_identification(problem: WeightedData, param_batch: ParameterBatch) -> Identification | None:
    """Check the model of the single run in `param_batch`.

    None if a block is continuous, declares no structure, or has a likelihood that can only be estimated.
    """
    if np.isinf(problem.iteration_cost):
        return None
    blocks, n_params = problem.blocks, int(problem.blocks.count_params(param_batch)[0])
    models = blocks.without_covariates.models
    structures = []
    for model, rows, params in zip(models, problem.rows, param_batch.take(0).block_params, strict=False):
        if not (model.encoder.is_discrete and isinstance(model, HasDiscreteStructure)):
            return None
        structures.append(model.get_discrete_structure(rows, params))
    design = problem.rows[-1] if blocks.weight_model else np.ones((len(problem), 1))
    degrees_of_freedom = _count_degrees_of_freedom(problem, structures, design)
    parameterizations = [structure.parameterization for structure in structures if structure.parameterization]
    if blocks.noise is not None:  # only the degrees of freedom are checked
        return Identification(n_params, degrees_of_freedom, None)
    rank = None
    if _has_sufficient_condition(structures, problem.n_clusters):
        rank = n_params
    elif len(parameterizations) == len(models) and n_params <= MAX_JACOBIAN_PARAMS:
        rank, rng = 0, np.random.default_rng(0)
        for multiple in OUTCOMES_PER_PARAM:
            indices = _sample_template_rows(problem, design, multiple * (n_params + 50), rng)
            templates = problem.take(indices, np.ones(len(indices)))
            scores = _compute_scores(templates, parameterizations, design[indices], rng)
            previous_rank, rank = rank, min(max(rank, _compute_rank(scores)), n_params)
            if rank == previous_rank or rank >= min(n_params, degrees_of_freedom):
                break
    return Identification(n_params, degrees_of_freedom, None if rank is None else int(min(rank, degrees_of_freedom)))


def _count_degrees_of_freedom(problem: WeightedData, structures: Sequence[DiscreteStructure], design: Array) -> float:
    """The free probabilities of outcomes, jointly with any known label, at each distinct row of covariates."""
    outcome_count = math.prod(float(structure.outcome_count) for structure in structures)
    constraints = problem.label_constraints
    if constraints is not None and (constraints.classes >= 0).any():
        outcome_count *= problem.n_clusters
    return (outcome_count - 1) * len(find_unique_rows([design])[0])


def _has_sufficient_condition(structures: Sequence[DiscreteStructure], n_clusters: int) -> bool:
    """Whether a theorem gives full rank, so that wide tables need no Jacobian.

    By Kruskal's theorem, 2 ceil(log2 K) + 1 conditionally independent variables that are observed together
    generically identify K clusters (Allman, Matias and Rhodes 2009).
    """
    if any(structure.identifies_mixture for structure in structures):
        return True
    masks = [structure.informative_mask for structure in structures if structure.informative_mask is not None]
    if len(masks) < len(structures):
        return False
    mask = np.hstack(masks)
    is_sufficient = mask.sum(axis=1) >= 2 * math.ceil(math.log2(n_clusters)) + 1
    return bool(is_sufficient.any() and np.array_equal(mask[is_sufficient].any(axis=0), mask.any(axis=0)))


def _sample_template_rows(problem: WeightedData, design: Array, count: int, rng: np.random.Generator) -> Array:
    """Row indices, drawn so that a variable, label or covariate level that few rows have is well represented."""
    features = [~np.isnan(values) for values in problem.blocks.to_numeric_columns(problem.rows).values()]
    features += list(design.T**2)
    if (constraints := problem.label_constraints) is not None:
        features += [constraints.classes == label for label in np.unique(constraints.classes)]
    leverages = np.sum([feature / feature.sum() for feature in features if feature.any()], axis=0)
    return rng.choice(len(problem), count, p=leverages / leverages.sum())


def _compute_scores(
    templates: WeightedData, parameterizations: Sequence[Parameterization], design: Array, rng: np.random.Generator
) -> Array:
    """The gradient (outcome, coordinate) of the log-probability of one simulated outcome for each template row."""
    n_clusters, row_count, constraints = templates.n_clusters, len(templates), templates.label_constraints
    label_mask = np.zeros((row_count, n_clusters))
    if constraints is not None:
        label_mask[~constraints.allowed[constraints.classes]] = -np.inf
    labels = (label_mask + rng.random(label_mask.shape)).argmax(axis=1)
    coefficients = rng.uniform(-1, 1, (design.shape[1], n_clusters)) / np.sqrt(design.shape[1])
    log_weights = log_softmax(design @ coefficients, axis=1)
    blocks = [
        _differentiate_block(model, rows, parameterization, labels, n_clusters, rng)
        for parameterization, model, rows in zip(
            parameterizations, templates.blocks.models, templates.rows, strict=False
        )
    ]
    memberships = softmax(log_weights + label_mask + sum(log_density for log_density, _ in blocks), axis=1)
    scores = [(memberships - np.exp(log_weights))[:, 1:, np.newaxis] * design[:, np.newaxis]]
    for parameterization, (_, gradient) in zip(parameterizations, blocks, strict=True):
        split_index = parameterization.coordinate_count - parameterization.shared_count
        separate, shared = np.split(memberships[..., np.newaxis] * gradient, [split_index], axis=2)
        scores += [separate, shared.sum(axis=1)]
    return np.hstack([block.reshape(row_count, -1) for block in scores])


def _differentiate_block(
    model: ComponentModel,
    rows: Array,
    parameterization: Parameterization,
    labels: Array,
    n_clusters: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Log-densities (row, cluster) of simulated rows, and their gradients (row, cluster, coordinate)."""
    size, to_params, shared_count = parameterization
    # A Latin hypercube keeps the clusters apart, and so the Jacobian well conditioned.
    strata = rng.permuted(np.tile(np.c_[:n_clusters], size), axis=0)
    point = 4 * (strata + rng.uniform(0.2, 0.8, strata.shape)) / n_clusters - 2
    point[:, size - shared_count :] = point[0, size - shared_count :]
    params = {name: values[0] for name, values in to_params(point[np.newaxis]).items()}
    prepared_data = model.prepare_data(model.sample_replicate(rows, params, labels, rng))

    def compute_log_density(offsets: Array) -> Array:
        stacked = {name: np.array(values, order="C") for name, values in to_params(point + offsets).items()}
        return model.create_e_step(prepared_data, stacked).compute_log_density(slice(0, len(rows))).T

    steps = DIFFERENCE_STEP * np.eye(size)[:, np.newaxis]
    gradient = (compute_log_density(steps) - compute_log_density(-steps)) / (2 * DIFFERENCE_STEP)
    return compute_log_density(np.zeros((1, 1, size)))[..., 0], gradient


def _compute_rank(scores: Array) -> int:
    return int(np.linalg.matrix_rank(scores, rtol=RANK_TOLERANCE))
