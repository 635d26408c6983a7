"""A damped BFGS method that maximizes many independent objectives at once and never decreases one."""

from collections.abc import Callable

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import fused, kernel
from mixzoo.core.simd import SIMD_WIDTH, load, store

MAX_STEP = 6.0  # in one parameter and iteration
MAX_ITERATIONS = 30

# For each case: the best point so far, its value, gradient and information, and the next step length.
State = tuple[Array, Array, Array, Array, Array]


def maximize_bfgs(
    objective: Callable[[Array, Array], tuple[Array, Array]],
    initial_points: Array,
    information: Array,
    project: Callable[[Array], Array],
    is_approximate: bool,
) -> Array:
    """The points (case, parameter) that maximize each case's objective, starting from `initial_points`.

    Parameters
    ----------
    objective
        Maps case indices and their points to values and gradients.
    information
        An initial approximation (case, parameter, parameter) to the negative Hessian.
    project
        Maps points into the feasible set.
    is_approximate
        Whether to stop once a step is predicted to add less than 10% of the improvement so far, rather than 0.01%.
    """
    cases, n_cases = np.arange(len(initial_points)), len(initial_points)
    values, gradients = objective(cases, initial_points)
    state = (
        initial_points.copy(),
        values,
        np.array(gradients, order="C"),
        np.array(information, order="C"),
        np.ones(n_cases),
    )
    improvements, relative_tolerance = np.zeros(n_cases), 0.1 if is_approximate else 1e-4
    for iteration in range(MAX_ITERATIONS):
        trial_points = project(_compute_trial_points(cases, state))
        cases, trial_points = _select_active_cases(cases, trial_points, state, relative_tolerance * improvements)
        if len(cases) == 0:
            break
        _update_state(cases, trial_points, *objective(cases, trial_points), state, improvements, iteration == 0)
    return state[0]


@fused
def _subtract_product(value: float, a: float, b: float) -> float:
    """`value` - `a` `b` as a fused multiply-add, which rounds once."""
    return value - a * b


@kernel
def _compute_trial_points(cases: Array, state: State) -> Array:
    """A Newton step for each of `cases`. Damping by the gradient bounds it where the objective is flat."""
    points, _, gradients, information, step_lengths = state
    size = gradients.shape[1]
    steps, system = np.empty((len(cases), size)), np.empty((size, size + 1))
    for k, c in enumerate(cases):
        for p in range(size):
            for q in range(p, size):
                system[p, q] = information[c, p, q]
            system[p, size] = gradients[c, p]
        for p in range(size):  # Gaussian elimination, on the upper triangle
            system[p, p] = max(system[p, p], 0.0) + abs(gradients[c, p]) / MAX_STEP + 1e-13
            inverse = 1 / system[p, p]
            for row in range(p + 1, size):
                factor = system[p, row] * inverse
                for q in range(np.uint64(row), np.uint64(size + 1)):  # unsigned indices let the loop vectorize
                    system[row, q] = _subtract_product(system[row, q], system[p, q], factor)
        max_component = MAX_STEP
        for p in range(size - 1, -1, -1):
            residual = system[p, size]
            for q in range(p + 1, size):
                residual -= system[p, q] * steps[k, q]
            steps[k, p] = residual / system[p, p]
            max_component = max(max_component, abs(steps[k, p]))
        for p in range(size):
            steps[k, p] = points[c, p] + steps[k, p] * step_lengths[c] * MAX_STEP / max_component
    return steps


@kernel
def _select_active_cases(cases: Array, trial_points: Array, state: State, tolerances: Array) -> tuple[Array, Array]:
    """The cases, and their trial points, whose first-order improvement exceeds `tolerances`."""
    points, gradients, is_active = state[0], state[2], np.empty(len(cases), np.bool_)
    for k, c in enumerate(cases):
        predicted = 0.0
        for p in range(points.shape[1]):
            predicted += (trial_points[k, p] - points[c, p]) * gradients[c, p]
        is_active[k] = predicted > max(tolerances[c], 1e-14)
    return cases[is_active], trial_points[is_active]


@kernel
def _update_state(
    cases: Array,
    trial_points: Array,
    new_values: Array,
    new_gradients: Array,
    state: State,
    improvements: Array,
    rescale: bool,
) -> None:
    """Apply the BFGS update to the information, and accept the trial points that increase the objective."""
    points, values, gradients, information, step_lengths = state
    size = points.shape[1]
    step, gradient_decrease, information_step = np.empty(size), np.empty(size), np.empty(size)
    for k, c in enumerate(cases):
        information_step[:], observed_curvature, model_curvature = 0.0, 0.0, 0.0
        for p in range(size):
            step[p] = trial_points[k, p] - points[c, p]
            gradient_decrease[p] = gradients[c, p] - new_gradients[k, p]
            for q in range(0, size, SIMD_WIDTH):
                store(information_step, (q,), load(information_step, (q,)) + load(information, (c, p, q)) * step[p])
        for p in range(size):
            observed_curvature += step[p] * gradient_decrease[p]
            model_curvature += step[p] * information_step[p]
        if observed_curvature > 1e-6 * model_curvature and model_curvature > 1e-300:
            # With missing data, the initial approximation overstates the information.
            scale = min(max(observed_curvature / model_curvature, 0.2), 1.0) if rescale else 1.0
        else:  # the objective is locally convex, so lengthen the steps
            scale, observed_curvature, model_curvature = 0.25, np.inf, np.inf
        for p in range(size):
            for q in range(0, size, SIMD_WIDTH):
                entries = load(information, (c, p, q))
                entries -= load(information_step, (q,)) * (information_step[p] / model_curvature)
                entries = entries * scale + load(gradient_decrease, (q,)) * (gradient_decrease[p] / observed_curvature)
                store(information, (c, p, q), entries)
        step_lengths[c] /= 4
        if new_values[k] > values[c]:
            improvements[c] = improvements[c] + new_values[k] - values[c]
            values[c], step_lengths[c] = new_values[k], 1.0
            for p in range(size):
                points[c, p], gradients[c, p] = trial_points[k, p], new_gradients[k, p]
