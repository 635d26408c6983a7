"""The ISR likelihood of any partial ranking, estimated by sequential Monte Carlo over the arrivals.

A particle is a partially built list that is consistent with the observation. The weights look ahead: when an item
arrives, they include the comparisons of every later arrival that must pass it, and the stop at its successor, which
almost always occurs, is included from the start. That favours likely arrival orders.
The estimate of the probability is unbiased.
"""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel

# The rows of a particle. CONCORDANT and DISCORDANT are 1 plus each item's pending comparisons with future arrivals.
ORDER, STEP, GROUP, CONCORDANT, DISCORDANT = range(5)
NOT_ARRIVED = 255  # the STEP of an item that has not arrived. An unobserved item's GROUP is 0.
MAX_PRECISION = 1 - 1e-9


@inline
def _sample_uniform(rng_state: Array) -> float:
    """SplitMix64. Seeding `rng_state` by the row makes the row's estimate independent of the batch."""
    rng_state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (rng_state[0] ^ (rng_state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@kernel
def _assign_unranked_items(codes: Array, center: Array, precision: float, groups: Array, rng_state: Array) -> float:
    """Assign each item of code 0 to a run of unassigned positions in `groups`; return the log proposal probability."""
    n_items = len(codes)
    capacity = np.ones(n_items + 1, np.int64)
    capacity[0] = 0
    for code in codes:
        if code > 0:
            while capacity[code] == 0:
                code += 1
            capacity[code] = 0
    for position in range(n_items, 1, -1):
        if capacity[position] and capacity[position - 1]:
            capacity[position - 1], capacity[position] = capacity[position - 1] + capacity[position], 0
    decay, cumulative, log_proposal = max(np.sqrt((1 - precision) / precision), 0.3), np.zeros(n_items + 1), 0.0
    for item in range(n_items):
        if codes[item] == 0:
            for run in range(1, n_items + 1):
                discordant = 0
                for other in range(n_items if capacity[run] else 0):
                    discordant += codes[other] > 0 and (codes[other] < run) != (center[other] < center[item])
                cumulative[run] = cumulative[run - 1] + capacity[run] * decay ** (2.0 * np.sqrt(discordant))
            run, threshold = 1, _sample_uniform(rng_state) * cumulative[-1]
            while run < n_items and cumulative[run] <= threshold:
                run += 1
            log_proposal += np.log((cumulative[run] - cumulative[run - 1]) / cumulative[-1])
            groups[item], capacity[run] = run, capacity[run] - 1
    return log_proposal


@kernel
def _count_pending_comparisons(particle: Array, center: Array, precision: float) -> float:
    """Initialize the counts of pending comparisons, and return the log-probability of the look-ahead stops."""
    groups, logp = particle[GROUP], 0.0
    for item in range(len(groups)):
        particle[CONCORDANT, item] = particle[DISCORDANT, item] = 1
        is_last, successor = True, -1
        for other in range(len(groups) if groups[item] > 0 else 0):
            is_last &= groups[other] != groups[item] or center[other] <= center[item]
            if groups[item] < groups[other]:
                particle[CONCORDANT if center[item] < center[other] else DISCORDANT, item] += 1
                if successor < 0 or (groups[other], center[other]) < (groups[successor], center[successor]):
                    successor = other
        if is_last and successor >= 0:
            is_concordant = center[item] < center[successor]
            particle[CONCORDANT if is_concordant else DISCORDANT, item] -= 1
            logp += np.log(precision if is_concordant else 1 - precision)
    return logp


@inline
def _compute_insertion_bounds(particles: Array, p: int, size: int, low: Array, high: Array) -> None:
    """For each group, the first and last index of the list at which its items may be inserted."""
    group = start = 0
    for j in range(size):
        code = particles[p, GROUP, particles[p, ORDER, j]]
        if code > 0:
            if code > group:
                high[group] = j
                for g in range(group + 1, code + 1):
                    low[g], high[g] = start, j
            group, start = code, j + 1
    high[group] = size
    for g in range(group + 1, len(low)):
        low[g], high[g] = start, size


@kernel
def run_particle_filter(
    codes: Array, steps: Array, center: Array, precision: float, n_particles: int, rng_state: Array
) -> tuple[float, Array]:
    """The log of one likelihood estimate for one row's `codes`, and one final particle."""
    n_items, precision = len(codes), min(precision, MAX_PRECISION)
    powers = np.ones((2, n_items + 1))
    pass_probability = np.empty((n_items, n_items))  # [item, other]: item passes other
    is_preceded = np.empty((n_items, n_items), np.uint8)  # [item, other]: the center has other before item
    for item in range(n_items):
        powers[0, item + 1], powers[1, item + 1] = precision**item, (1 - precision) ** item
        for other in range(n_items):
            is_preceded[item, other] = center[other] < center[item]
            pass_probability[item, other] = precision if center[other] < center[item] else 1 - precision
    powers[0, 0], powers[1, 0] = 1 / precision, 1 / (1 - precision)
    particles, children = np.zeros((n_particles, 5, n_items), np.uint8), np.empty((n_particles, 5, n_items), np.uint8)
    initial_weights, cumulative = np.zeros(n_particles), np.empty((n_particles, n_items))
    low, high = np.zeros(n_items + 1, np.uint8), np.zeros(n_items + 1, np.uint8)
    has_unranked, has_unobserved = codes.min() == 0, codes.min() < 0
    for p in range(n_particles):
        for item in range(n_items):
            particles[p, STEP, item], particles[p, GROUP, item] = NOT_ARRIVED, max(codes[item], 0)
        if has_unranked:
            initial_weights[p] = -_assign_unranked_items(codes, center, precision, particles[p, GROUP], rng_state)
        if p == 0 or has_unranked:
            initial_weights[p] += _count_pending_comparisons(particles[p], center, precision)
        else:
            initial_weights[p] = initial_weights[0]
            for item in range(n_items):
                particles[p, CONCORDANT, item] = particles[0, CONCORDANT, item]
                particles[p, DISCORDANT, item] = particles[0, DISCORDANT, item]
    logp = initial_weights.max()
    initial_weights = np.exp(initial_weights - logp)
    for size in range(n_items):
        total_weight = 0.0
        for p in range(n_particles):
            _compute_insertion_bounds(particles, p, size, low, high)
            for item in range(n_items):
                weight, group = 0.0, particles[p, GROUP, item]
                if particles[p, STEP, item] == NOT_ARRIVED and (steps[0] < 0 or steps[item] == size):
                    weight = initial_weights[p] * powers[0, particles[p, CONCORDANT, item]]
                    weight *= powers[1, particles[p, DISCORDANT, item]]
                    if group > 0 and high[group] < size:
                        overshoot = 1.0
                        for j in range(low[group], high[group] + 1):
                            overshoot *= pass_probability[item, particles[p, ORDER, j]]
                        weight *= 1 - overshoot
                    for j in range(low[group] if has_unobserved and group > 0 else 0):
                        if particles[p, GROUP, particles[p, ORDER, j]] == 0:
                            weight *= pass_probability[item, particles[p, ORDER, j]]
                total_weight += weight
                cumulative[p, item] = total_weight
            initial_weights[p] = 1.0
        logp += np.log(total_weight / n_particles / (n_items - size if steps[0] < 0 else 1))
        p, item, bounds_particle = 0, 0, -1
        for child in range(n_particles):  # stratified sampling over all pairs of a particle and an arrival
            threshold = min((child + _sample_uniform(rng_state)) / n_particles, 1 - 1e-15) * total_weight
            while cumulative[p, n_items - 1] <= threshold and p < n_particles - 1:
                p, item = p + 1, 0
            while cumulative[p, item] <= threshold and item < n_items - 1:
                item += 1
            if bounds_particle != p:
                _compute_insertion_bounds(particles, p, size, low, high)
                bounds_particle = p
            group = particles[p, GROUP, item]
            index, last = (low[group], high[group]) if group > 0 else (0, size)
            if index < last:
                overshoot = 1.0 if last < size else 0.0
                for j in range(index, last + 1 if last < size else 0):
                    overshoot *= pass_probability[item, particles[p, ORDER, j]]
                threshold = overshoot + _sample_uniform(rng_state) * (1 - overshoot)
                survival = pass_probability[item, particles[p, ORDER, index]]
                while index < last and survival > threshold:
                    index += 1
                    survival *= pass_probability[item, particles[p, ORDER, index]]
            source, target, arrival = np.uint64(p), np.uint64(child), np.uint64(item)
            for other in range(n_items):
                other_group = particles[source, GROUP, other]
                is_pending = np.uint8((other_group > 0) & (other_group < group))
                children[target, ORDER, other] = particles[source, ORDER, other]
                children[target, STEP, other], children[target, GROUP, other] = (
                    particles[source, STEP, other],
                    other_group,
                )
                is_concordant = is_preceded[arrival, other]
                children[target, CONCORDANT, other] = particles[source, CONCORDANT, other] - (
                    is_pending & is_concordant
                )
                children[target, DISCORDANT, other] = particles[source, DISCORDANT, other] - (
                    is_pending & ~is_concordant
                )
            for j in range(index, size):
                children[target, ORDER, np.uint64(j + 1)] = particles[source, ORDER, np.uint64(j)]
            children[target, ORDER, index], children[target, STEP, arrival] = item, size
        particles, children = children, particles
    return logp, particles[int(_sample_uniform(rng_state) * n_particles)]


@kernel
def estimate_logp(
    codes: Array, steps: Array, center: Array, precision: float, n_particles: int, seed: int
) -> tuple[Array, Array]:
    """Each row's log-probability and its variance, from independent particle filters.

    The log of an unbiased estimate is biased downwards by about half its relative variance, which is added back. The
    variance of the log is a jackknife estimate: the relative variance understates it when one replicate dominates.
    """
    n_rows, n_items = codes.shape
    filter_size = max(16, min(2 * n_items, n_particles // 16))
    logp, variances, replicates = np.empty(n_rows), np.empty(n_rows), np.empty(max(n_particles // filter_size, 4))
    rng_state = np.empty(1, np.uint64)
    for i in range(n_rows):
        rng_state[0] = np.uint64(seed) + np.uint64(precision * 2.0**52)
        for item in range(n_items):
            item_key = np.uint64(codes[i, item] + 1 + 256 * center[item])
            rng_state[0] = np.uint64(_sample_uniform(rng_state) * 2.0**53) * np.uint64(2047) + item_key
        for r in range(len(replicates)):
            replicates[r] = run_particle_filter(codes[i], steps[i], center, precision, filter_size, rng_state)[0]
        ratios = np.exp(replicates - replicates.max())
        bias_correction = ratios.var() / ratios.mean() ** 2 / (len(replicates) - 1) / 2
        logp[i] = replicates.max() + np.log(ratios.mean()) + bias_correction
        variances[i] = np.log(np.maximum(ratios.sum() - ratios, 1e-16)).var() * (len(replicates) - 1)
    return logp, variances
