"""The inputs of the fixtures in tests/saved, and the values that are compared."""

import io

import numpy as np
import pandas as pd
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.cli.app import app

# For each fixture written by the command line, a file that `predict` reads correctly only with the stored options.
PREDICT_INPUTS = {
    "cli-table": "wait,n,eruption,name\n99,1,3.1,x\n67,2,3.0,y\n80,1,99,z\n",
    "cli-orderings": "third,n,first,second,note\na,9,b,c,x\n,2,b,,y\nb,7,a,c,z\n",
    "cli-curves": "age,child,height\n1,x,1.0\n2,x,2.5\n3,x,2.9\n4,x,4.2\n1,y,3.0\n2,y,2.4\n3,y,2.1\n4,y,0.9\n",
}


class Rayleigh(mz.ExponentialFamily):
    """The user-defined family of docs/new-family.md."""

    support = mz.Support(low=0, closed=False)

    def statistics(self, x):
        return [x**2]

    def log_base(self, x, size):
        return np.log(2 * x)

    def log_partition(self, eta):
        return -np.log(-eta)

    def natural(self, mean):
        return [-1 / mean]

    def parameters(self, mean):
        return {"scale": np.sqrt(mean / 2)}

    def sample(self, rng, size, mean):
        return rng.rayleigh(np.sqrt(mean / 2))


def load_inputs(name):
    """Data for the fixture `name`, chosen by its prefix."""
    penguins = mz.datasets.load_penguins()[:40]
    counts = pd.DataFrame(np.arange(160).reshape(40, 4) ** 2 % [7, 5, 3, 11] + 1, columns=list("pqrs"))
    rows = np.arange(60)
    long = {"id": rows // 5, "g": rows // 30, "x": 1 + rows * 7 % 11, "y": 1 + rows**2 % 7 + 9 * (rows // 5 % 2)}
    long |= {"b": rows**2 % 3 % 2, "c": rows**2 % 13 % 3, "r": 1 + rows % 2, "s": 2 - rows % 2}
    return {
        "long": pd.DataFrame(long),
        "kfc": penguins[["bill_length_mm", "bill_depth_mm", "sex"]],
        "numbers": penguins.filter(regex="_mm|_g") / [1, 1, 5, 100],
        "counts": counts,
        "terms": pd.DataFrame(1 * (np.outer(1 + rows % 6, np.arange(120)) % 13 == 1)),
        "scale": counts % 4,
        "binary": counts % 2,
        "rankings": mz.datasets.load_game()[:40],
        "sequences": mz.StateSequences.from_wide(counts % 2, times=range(counts.shape[1])),
        "curves": mz.datasets.load_growth()[:40],
    }[name.partition("-")[0]]


def run_predict(path, directory):
    """The output of `mixzoo predict` for the command-line fixture at `path`."""
    input_path = directory / "new.csv"
    input_path.write_text(PREDICT_INPUTS[path.stem])
    result = CliRunner().invoke(app, ["predict", str(path), str(input_path)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return flatten_table("predict", pd.read_csv(io.StringIO(result.stdout)))


def flatten_table(prefix, table):
    return {f"{prefix}/{name}": column.tolist() for name, column in table.items()}


def collect_values(result, name):
    """The parameters, criteria, tables and predictions of a result, as flat lists by name."""
    if isinstance(result, mz.Rankings):
        return {"codes": result.codes.ravel().tolist(), "items": list(result.items), "index": list(result.index)}
    if isinstance(result, mz.Selection):
        values = flatten_table("table", result.table)
        for index, member in enumerate((*result.fits, *result.posteriors)):
            values |= {f"{index}/{key}": value for key, value in collect_values(member, name).items()}
        return values
    if isinstance(result, mz.KFCRegressor | mz.KFCClassifier):
        predictions = result.predictive(load_inputs(name)).to_frame()[:8]
        return flatten_table("predictive", predictions) | flatten_table("candidates", result.candidates_)
    arrays = {}
    if name not in PREDICT_INPUTS:
        data, options = load_inputs(name), {"covariates": np.arange(40)} if name.endswith("covariates") else {}
        arrays |= {"logp": result.logp(data, **options)[:4], "predict_proba": result.predict_proba(data, **options)[:4]}
    if isinstance(result, mz.PartitionedFit):
        arrays["classification"] = result.classification.to_numpy()
    elif isinstance(result, mz.Fit | mz.Posterior):
        arrays["memberships"] = result.memberships[:4]
    if isinstance(result, mz.Fit):
        arrays |= {key: getattr(result, key) for key in ("loglik", "bic", "icl", "n_params", "disputed")}
        arrays |= {"starts/loglik": result.starts["loglik"][:8], "starts/count": len(result.starts)}
    if isinstance(result, mz.Posterior):
        arrays |= {f"priors/{key}": value for key, value in result.priors.items()}
    else:
        arrays |= {f"params/{key}": value.to_numpy() for key, value in result.params.items()}
    return {key: np.ravel(value).tolist() for key, value in arrays.items()}
