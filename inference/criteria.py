"""The information criteria: their names and their penalties."""

import math

CRITERION_NAMES = {"bic": "BIC", "icl": "ICL", "aic": "AIC", "sabic": "adjusted BIC", "caic": "CAIC"}
CRITERIA = tuple(CRITERION_NAMES)


def compute_penalty(criterion: str, n_params: int, n_obs: float) -> float:
    """The term of `criterion` that grows with `n_params`. That of ``"sabic"`` is from Sclove (1987)."""
    log_size = math.log(n_obs)
    factors = {"bic": log_size, "icl": log_size, "aic": 2, "sabic": math.log((n_obs + 2) / 24), "caic": log_size + 1}
    return n_params * factors[criterion]
