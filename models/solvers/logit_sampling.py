"""MCMC steps for the coefficients of a multinomial logit, with flat intercepts and independent normal slopes.

Arrays: `design` (1 + term, row), `counts` (run, class, row), `coefficients` (run, class, 1 + term), and
`precisions` (1 + term,), the prior precisions, of which the first is 0.
"""

import numpy as np

from mixzoo.core.arrays import Array

MAX_NEWTON_STEPS = 10
PREDICTOR_TOLERANCE = 0.5  # a smaller Newton step changes the curvature too little to matter
MAX_PREDICTOR_CHANGE = 4.0  # of a linear predictor in one Newton step
TRAJECTORY_LENGTH = np.pi / 2  # gives independent draws if the posterior is normal with the mass matrix as precision


def compute_log_probabilities(design: Array, coefficients: Array) -> Array:
    """The log-probability (run, class, row) of each class."""
    logits = coefficients @ design
    logits -= logits.max(axis=1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))


def run_hamiltonian_step(
    design: Array, counts: Array, coefficients: Array, precisions: Array, rng: np.random.Generator
) -> Array:
    """One Hamiltonian Monte Carlo transition. Its mass matrix depends on `counts` alone, so it needs no tuning."""
    totals, run_count, dimension = counts.sum(axis=1, keepdims=True), len(counts), coefficients[0].size
    factors = np.linalg.inv(np.linalg.cholesky(_approximate_information(design, counts, precisions)))

    def evaluate_posterior(values: Array) -> tuple[Array, Array]:
        """The log-density, and its gradient in whitened coordinates."""
        log_probabilities = compute_log_probabilities(design, values)
        gradient = (counts - totals * np.exp(log_probabilities)) @ design.T - precisions * values
        log_density = (counts * log_probabilities).sum(axis=(1, 2)) - (values**2 @ precisions).sum(axis=1) / 2
        return log_density, np.matvec(factors, gradient.reshape(run_count, -1))

    # The leapfrog error is constant if the step size is proportional to dimension ** -1/4.
    step_count = int(np.ceil(TRAJECTORY_LENGTH * dimension**0.25))
    # Occasional short steps move a chain whose curvature exceeds that of the mass matrix.
    step_sizes = TRAJECTORY_LENGTH / step_count * 1.4 * np.sqrt(rng.random((run_count, 1)))
    momentum, proposal = rng.standard_normal((run_count, dimension)), coefficients
    log_density, gradient = evaluate_posterior(proposal)
    initial_energy = np.vecdot(momentum, momentum) / 2 - log_density
    for _ in range(step_count):
        momentum = momentum + step_sizes / 2 * gradient
        proposal = proposal + np.vecmat(step_sizes * momentum, factors).reshape(proposal.shape)
        log_density, gradient = evaluate_posterior(proposal)
        momentum = momentum + step_sizes / 2 * gradient
    energy_change = np.vecdot(momentum, momentum) / 2 - log_density - initial_energy
    is_accepted = energy_change < rng.standard_exponential(run_count)
    return np.where(is_accepted[:, np.newaxis, np.newaxis], proposal, coefficients)


def sample_intercepts(design: Array, counts: Array, coefficients: Array, rng: np.random.Generator) -> Array:
    """A Gibbs step for the intercepts (run, class), which also crosses the long tail of an empty class.

    Given a gamma variable for each row's normalizing constant, the exponentiated intercepts are independent gammas.
    """
    probabilities, sizes = np.exp(compute_log_probabilities(design, coefficients)), counts.sum(axis=2)
    rates = np.matvec(probabilities, rng.standard_gamma(counts.sum(axis=1)))
    log_gammas = np.log(rng.standard_gamma(sizes + 1)) - rng.standard_exponential(sizes.shape) / sizes
    return np.asarray(coefficients[..., 0] + log_gammas - np.log(rates + 1e-300))


def _approximate_information(design: Array, counts: Array, precisions: Array) -> Array:
    """The negative Hessian (run, coefficient, coefficient) near the mode, by Newton steps from slopes of 0."""
    (run_count, class_count, _), totals = counts.shape, counts.sum(axis=1, keepdims=True)
    coefficients = np.zeros((run_count, class_count, len(design)))
    coefficients[..., 0] = np.log(counts.sum(axis=2))
    # The likelihood is constant along the sum of the intercepts, so they get a unit precision here.
    ridge, classes = np.diag(np.append(1.0, precisions[1:])), np.arange(class_count)
    for _ in range(MAX_NEWTON_STEPS):
        probabilities = np.exp(compute_log_probabilities(design, coefficients))
        products = probabilities[:, :, np.newaxis] * design  # (run, class, 1 + term, row)
        flat_products = products.reshape(run_count, -1, design.shape[1])
        weighted_products = flat_products * totals
        information = -weighted_products @ flat_products.mT
        diagonal_blocks = weighted_products.reshape(products.shape) @ design.T + ridge
        information.reshape(*products.shape[:3], class_count, -1)[:, classes, :, classes] += diagonal_blocks.swapaxes(
            0, 1
        )
        gradient = (counts - totals * probabilities) @ design.T - precisions * coefficients
        step = np.linalg.solve(information, gradient.reshape(run_count, -1, 1)).reshape(gradient.shape)
        change = abs(step @ design).max(axis=(1, 2), keepdims=True)
        if change.max() < PREDICTOR_TOLERANCE:
            break
        coefficients += step / np.maximum(change / MAX_PREDICTOR_CHANGE, 1)
    return np.asarray(information)
