"""The settings of the search."""

from dataclasses import dataclass, replace

from mixzoo.inference.weighted_data import WeightedData

TIE_TOLERANCE = 0.05  # objectives closer than this are one optimum, allowing for runs that were pruned near it


@dataclass(frozen=True)
class SearchConfig:
    """Costs are in the units of `WeightedData.iteration_cost`, so they do not depend on the machine."""

    start_count: int = 9  # independent starts in a restart
    seed_trials: int = 3  # of greedy k-means++, for starts that are not perturbed
    max_start_batches: int = 10  # including those that replace degenerate starts
    favoured_perturbations: tuple[str, ...] = ("reseed", "reweight")  # drawn twice as often as the others
    perturbations: tuple[str, ...] = ("reseed", "reweight", "split-merge", "boundary-shift", "crossover")
    batch_sizes: tuple[int, int] = (6, 16)  # the least and the most perturbations in a round
    batch_cost: float = 5e4  # of one iteration of a round, which sets its size between those
    parent_count: int = 3  # best distinct optima that are perturbed
    max_failed_rounds: int = 3  # consecutive rounds without improvement that end a restart
    max_rounds: int = 40
    max_restart_cost: float = 1e8  # after which a restart begins no round
    max_restarts: int = 8  # 1 only screens: the best run is not continued to the full tolerance
    budget: float = 3e6  # for each cluster: the cost that further restarts must not exceed
    iteration_overhead: float = 500  # added to the cost of each iteration of each run
    sample_size: int = 3000  # the least size of the subsample on which a larger problem is searched
    surrogate_cost: float = 3e5  # of an iteration, above which a surrogate model is searched if there is one
    max_continued_cost: float = 1e6  # of an iteration of all the optima that are continued on the full problem

    def limit_failed_rounds(self) -> SearchConfig:
        return replace(self, max_failed_rounds=min(self.max_failed_rounds, 1))  # for costly runs

    def get_batch_size(self, problem: WeightedData) -> int:
        return int(min(max(self.batch_cost / self.compute_cost(problem, 1), self.batch_sizes[0]), self.batch_sizes[1]))

    def compute_cost(self, problem: WeightedData, iteration_count: int) -> float:
        return float(iteration_count * (problem.iteration_cost + self.iteration_overhead))


DEFAULT_CONFIG = SearchConfig()
