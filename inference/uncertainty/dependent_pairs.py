"""The pairs of categorical columns whose dependence within the clusters is worth modelling.

Residuals alone can mislead: the clusters may model a strongly dependent pair, which leaves residuals in the other
pairs. So each candidate is joined, and the mixture is refitted.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.datasets.tables.levels import Levels
from mixzoo.inference.em.em import EM
from mixzoo.inference.em.steps import compute_memberships
from mixzoo.inference.search.multistart import Search
from mixzoo.inference.uncertainty.replicates import REFIT_TOLERANCE
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.component import ComponentModel
from mixzoo.models.families.exponential.categorical import MAX_CATEGORIES, CategoricalModel
from mixzoo.models.families.exponential.joint_categorical import JointCategoricalModel
from mixzoo.models.families.levels import LevelModel
from mixzoo.models.parameters.batch import ParameterBatch

CANDIDATE_COUNT = 10  # of the largest residuals, and as many of the largest correlations

Pair = tuple[Hashable, Hashable]


def find_pairs_to_join(
    problem: WeightedData, estimate: ParameterBatch, rankings: Sequence[Sequence[Pair]]
) -> tuple[Pair, ...]:
    """Disjoint pairs that each lower BIC when joined, from the first entries of each of `rankings`.

    Ordinal columns count as categorical here, so that only dependence can lower it.
    """
    levels, codes, other_blocks = dict[Hashable, Levels](), dict[Hashable, Array](), []
    for model, rows in zip(problem.blocks.models, problem.rows, strict=True):
        if isinstance(model, LevelModel) and model.has_independent_columns:
            levels |= dict(zip(model.columns, model.levels, strict=True))
            codes |= dict(zip(model.columns, rows.T, strict=True))
        else:
            other_blocks.append((model, rows))

    def is_joinable(pair: Pair) -> bool:
        return set(pair) <= levels.keys() and len(levels[pair[0]]) * len(levels[pair[1]]) <= MAX_CATEGORIES

    candidates = dict.fromkeys(pair for pairs in rankings for pair in [*filter(is_joinable, pairs)][:CANDIDATE_COUNT])
    if not candidates or problem.blocks.noise is not None or problem.blocks.groups:
        return ()
    search, rng = Search(EM(tol=REFIT_TOLERANCE)), np.random.default_rng(0)
    memberships = (0.9 * compute_memberships(problem, estimate)[0] + 0.1 / problem.n_clusters) * problem.counts

    def compute_objective(pairs: Sequence[Pair]) -> float:
        models: list[ComponentModel] = [
            JointCategoricalModel(pair, tuple(map(levels.__getitem__, pair))) for pair in pairs
        ]
        if others := tuple(name for name in levels if not any(name in pair for pair in pairs)):
            models.append(CategoricalModel(others, tuple(map(levels.__getitem__, others)), (True,) * len(others)))
        blocks = [(m, np.column_stack([codes[name] for name in m.encoder.variables])) for m in models] + other_blocks
        all_models, rows = zip(*blocks, strict=True)
        names = tuple(range(len(all_models) - (problem.blocks.weight_model is not None)))
        joined = replace(problem, blocks=replace(problem.blocks, models=all_models, block_names=names), rows=rows)
        return search.run_from_memberships(joined, memberships, None, np.array(["init"]), None, rng).best_objective

    objectives = {pair: compute_objective([pair]) for pair in candidates}
    selected, best_objective = list[Pair](), compute_objective([])
    for pair in sorted(candidates, key=lambda pair: -objectives[pair]):
        is_disjoint = not any(set(pair) & set(other) for other in selected)
        if is_disjoint and (objective := compute_objective([*selected, pair])) > best_objective:
            selected, best_objective = [*selected, pair], objective
    return tuple(selected)
