"""Perturbation operators, which change a solution's memberships (cluster, row) in ways that EM cannot."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.inference.search.config import SearchConfig
from mixzoo.inference.search.initialization import Initializer, Starts, compute_distances, run_kmeans


class Perturber(Initializer):
    """Samples initial memberships from those of existing solutions."""

    def sample_perturbations(
        self, solutions: Array, logp: Array, config: SearchConfig, count: int, success_counts: Counter[str]
    ) -> tuple[Array, Array, Array]:
        """`count` starts and their parents' indices in `solutions`, whose first is the best and has `logp` (row)."""
        operators = {
            "reseed": lambda parent: self.reseed_cluster(parent, logp),
            "reweight": self.reweight_memberships,
            "split-merge": self.split_and_merge_clusters,
            "boundary-shift": self.shift_boundaries,
            "crossover": lambda parent: self.apply_crossover(parent, solutions[self.rng.integers(len(solutions))]),
        } | {kind: lambda parent, f=f: f(parent, self.rng) for kind, f in self.problem.perturbations.items()}
        kinds = [*config.perturbations, *self.problem.perturbations]
        cumulative = np.cumsum([1 + (k in config.favoured_perturbations) + min(success_counts[k], 4) for k in kinds])
        positions = (np.arange(count) + self.rng.random()) / count * cumulative[-1]  # systematic sampling
        drawn = np.array(kinds)[cumulative.searchsorted(positions)]
        parents = np.minimum(self.rng.geometric(0.6, count), len(solutions)) - 1
        memberships = [operators[kind](solutions[parent]) for kind, parent in zip(drawn, parents, strict=True)]
        return self.finalize_memberships(np.array(memberships)), drawn, parents

    def sample_warm_starts(self, solutions: Sequence[Array]) -> Starts:
        """A start from each of other models' `solutions`, which may have fewer clusters."""
        starts = [self.sample_cluster_additions(solution, 1)[0] for solution in solutions]
        return np.concatenate(starts), np.full(len(starts), "neighbour")

    def sample_cluster_additions(self, solution: Array, count: int) -> Starts:
        """`count` starts that add clusters to `solution` until it has enough."""
        kinds, starts = np.resize(["split-merge", "reseed"], count), []
        for kind in kinds:
            memberships = solution
            while len(memberships) < self.problem.n_clusters:
                add_cluster = self.reseed_cluster if kind == "reseed" else self.split_and_merge_clusters
                memberships = add_cluster(np.vstack([memberships, np.zeros(len(self.counts))]))
            starts.append(memberships)
        return self.finalize_memberships(np.array(starts)), kinds

    def reseed_cluster(self, solution: Array, logp: Array | None = None) -> Array:
        """Remove a cluster, and recreate it on a random row and a random number of its nearest neighbours."""
        (cluster, memberships), weights, exponent = self._remove_cluster(solution), self.counts, self.rng.uniform(0, 1)
        if logp is not None and self.rng.random() < 0.5:  # prefer rows that are more frequent than `logp` predicts
            log_ratios = np.maximum(np.log(weights / weights.sum()) - logp + np.logaddexp.reduce(logp), 0)
            weights = (weights * (log_ratios + np.expm1(-log_ratios))) ** 2 + 1e-18  # squared Poisson deviances
            exponent = max(0, 2 * exponent - 1)
        distances = compute_distances(self.features, self.sample_index(weights))
        # A density degenerates on fewer rows than it has dimensions.
        min_size = 0 if self.problem.is_discrete else min(self.features.shape[1], 20) + 4
        size = min_size + int((1.5 * len(distances) / len(memberships)) ** exponent)
        last_rank = min(size, len(distances)) - 1
        is_neighbour = distances <= np.partition(distances, last_rank)[last_rank]
        memberships *= ~is_neighbour
        memberships[cluster] = is_neighbour
        return memberships

    def split_and_merge_clusters(self, solution: Array) -> Array:
        """Merge a cluster into the others, and split one of those by 2-means."""
        removed, memberships = self._remove_cluster(solution)
        split = self.sample_index(memberships @ self.counts + 1e-300 * (np.arange(len(memberships)) != removed))
        weights = memberships[split] * self.counts
        seeds = self.select_seeds(self.features, [weights] * 2, use_kmeans_plusplus=True)
        halves = run_kmeans(self.features, seeds, weights, int(self.rng.integers(3)))
        memberships[[removed, split]] = halves * memberships[split]
        return memberships

    def reweight_memberships(self, solution: Array) -> Array:
        """Multiply memberships by a random log-linear function at fixed cluster sizes, to change discrete modes."""
        strength = np.exp(self.rng.uniform(-1.1, 0.7))
        reweighted = solution * np.exp(np.clip(strength * self._sample_projections(len(solution)), -8, 8))
        return np.asarray(reweighted * (solution @ self.counts / (reweighted @ self.counts + 1e-300))[:, np.newaxis])

    def shift_boundaries(self, solution: Array) -> Array:
        """Add a random affine function to the log-memberships, after smoothing so that hard assignments can change."""
        strength = np.exp(self.rng.uniform(0.3, 1.5))
        offsets = self._sample_projections(len(solution)) + self.rng.standard_normal((len(solution), 1)) / 2
        shifted = (solution + 1e-4) * np.exp(np.clip(strength * offsets, -20, 20))
        return self._normalize_like(shifted, solution)

    def apply_crossover(self, solution: Array, donor: Array) -> Array:
        """Copy a cluster of `donor` that `solution` lacks. It replaces a similar cluster, or one that `donor` lacks."""
        overlap = solution * self.counts @ donor.T
        jaccard = overlap / (np.add.outer(solution @ self.counts, donor @ self.counts) - overlap + 1e-300)
        copied = self.sample_index((1 - jaccard.max(axis=0)) ** 2 + 1e-18)
        removed, memberships = self._remove_cluster(solution, (1 - jaccard.max(axis=1)) ** 2 + jaccard[:, copied])
        memberships *= np.maximum(1 - donor[copied], 0)
        memberships[removed] = donor[copied]
        return memberships

    def _remove_cluster(self, solution: Array, weights: Array | None = None) -> tuple[int, Array]:
        """The index of a cluster sampled with `weights`, which favour small ones, and the other memberships."""
        sizes = solution @ self.counts + 1e-300
        cluster = self.sample_index(sizes**-0.5 if weights is None else weights)
        centers = solution * self.counts @ self.features / sizes[:, np.newaxis]
        distances, memberships = compute_distances(centers, cluster), solution.copy()
        distances[cluster], memberships[cluster] = np.inf, 0
        memberships[distances.argmin()] += 1e-100  # for rows of probability 0 in all the other clusters
        return cluster, self._normalize_like(memberships, solution)

    def _normalize_like(self, memberships: Array, solution: Array) -> Array:
        """`memberships` scaled so that each row sums to 1, less any membership in the noise under `solution`."""
        normalized = memberships / memberships.sum(axis=0)
        return np.asarray(normalized if self.problem.blocks.noise is None else normalized * solution.sum(axis=0))

    def _sample_projections(self, count: int) -> Array:
        """Random linear projections (count, row) of the features, scaled to variance 1."""
        values = self.rng.standard_normal((count, self.features.shape[1])) @ self.features.T
        return np.asarray(values / np.sqrt(np.vecdot(values, values) / values.shape[1] + 1e-300)[:, np.newaxis])
