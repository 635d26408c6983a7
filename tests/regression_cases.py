"""A conformance case for each response distribution of `Regression`."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import mixzoo as mz
from mixzoo.testing import Case


def simulate_response(distribution, predictor, rng):
    size = len(predictor)
    match distribution:
        case "gaussian":
            return {"y": predictor + 0.4 * rng.normal(size=size)}
        case "student-t":
            return {"y": predictor + 0.3 * rng.standard_t(3, size)}
        case "gamma":
            return {"y": np.exp(predictor) * rng.gamma(8, 1 / 8, size)}
        case "poisson":
            return {"y": rng.poisson(np.exp(1.5 + predictor))}
        case "negative-binomial":
            return {"y": rng.poisson(np.exp(2 + predictor) * rng.gamma(8, 1 / 8, size))}
        case "binomial":
            return {"y": rng.binomial(20, expit(predictor))}
        case "ordinal":
            return {"y": 1 + np.digitize(2 * predictor + rng.logistic(size=size), [-2, 0, 2])}
        case "multinomial":
            utilities = np.outer(predictor, [0, 1, -1]) + rng.gumbel(size=(size, 3))
            return {"y": np.array(["bus", "car", "train"])[utilities.argmax(axis=1)]}
    utilities = np.outer(predictor, np.linspace(-1, 1, 5)) + rng.gumbel(size=(size, 5))
    return dict(zip("abcde", 1 + (-utilities).argsort().argsort().T, strict=True))


def simulate_regression(distribution, labels, rng):
    x, z = rng.uniform(-1, 1, len(labels)), rng.choice(["no", "yes"], len(labels))
    predictor = np.where(labels, 1.2 - x, x - 1.2) + 0.5 * (z == "yes")
    return pd.DataFrame(simulate_response(distribution, predictor, rng) | {"x": x, "z": z})


def mask_responses(data, rng):
    is_missing = (rng.random(len(data)) < 0.1) | (np.arange(len(data)) == 0)
    return data.assign(**{name: data[name].mask(is_missing) for name in data.columns.drop(["x", "z"])})


def change_units(data):
    return data.assign(x=1e4 * data["x"] - 3e5, z=data["z"].map({"no": "v", "yes": "u"})).iloc[:, ::-1]


def create_family(distribution, terms="x", **options):
    response = "a + b + c + d + e" if distribution == "ranking" else "y"
    return mz.Regression(
        f"{response} ~ {terms}", distribution, trials=20 if distribution == "binomial" else 1, **options
    )


def create_regression_case(distribution, **options):
    family, simulate = create_family(distribution, shared="~ z", **options), partial(simulate_regression, distribution)
    return Case(family, simulate, None, mask_responses, change_units, has_marginal_columns=False)
