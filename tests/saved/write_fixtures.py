"""Write fixtures for what the current format version adds, or write the schema.

python tests/saved/write_fixtures.py            # creates tests/saved/v<FORMAT_VERSION>
python tests/saved/write_fixtures.py --schema   # rewrites schema.json after a deliberate format change
"""

import argparse
import importlib
import json
import pkgutil
import sys
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import xarray as xr

import mixzoo as mz
from mixzoo.core.serialization import FORMAT_VERSION, Saveable, load_read_options, save_read_options, write_archive
from mixzoo.core.serialization.registry import get_field_keys
from mixzoo.inference.bayes.arviz_data import to_arviz

SAVED_DIRECTORY = Path(__file__).parent


def load_fixture(path):
    """The result in a saved file (.nc) or in ArviZ data (.netcdf)."""
    return mz.load(path) if path.suffix == ".nc" else mz.Posterior(xr.load_datatree(path, engine="h5netcdf"))


def convert_fixture(path, output_directory):
    """Save a fixture again in the current format, and return its new path."""
    result, output_path = load_fixture(path), output_directory / path.name
    if path.suffix == ".netcdf":
        to_arviz(result.draws, False, False, np.random.default_rng(0)).to_netcdf(output_path, engine="h5netcdf")
        return output_path
    if isinstance(result, Saveable):
        write_archive(result, output_path)
    else:
        result.save(output_path)
    if options := load_read_options(path):
        save_read_options(output_path, options)
    return output_path


def create_new_results(load_inputs):
    """Results with the classes and keys that the earlier versions lack. A name's prefix selects its inputs."""

    def fit(family, data, n_clusters):
        return mz.fit(mz.Mixture(family, n_clusters), data, random_state=0)

    latent_trait = {("x", "y", "b", "c"): mz.LatentTrait(types={"x": "continuous", "y": "count"})}
    return {
        "numbers-partitioned": fit(mz.Gaussian("VVI"), dd.from_pandas(load_inputs("numbers"), 2), 2),
        "terms-multinomial": fit(mz.Multinomial(), load_inputs("terms"), 2),
        "terms-poisson": fit(mz.Poisson(), load_inputs("terms"), 2),
        "long-latent-trait-tail": fit(latent_trait, load_inputs("long"), 1),
    }


def build_schema():
    """The tags of the library's classes with their keys, and the keys of the stored command-line options."""
    for module in pkgutil.walk_packages(importlib.import_module("mixzoo.models").__path__, "mixzoo.models."):
        importlib.import_module(module.name)
    for name in mz.__all__:
        getattr(mz, name)
    classes = {tag: cls for tag, cls in sorted(Saveable.registry.items()) if cls.__module__.startswith("mixzoo.")}
    return {
        "classes": {tag: sorted(get_field_keys(cls).values()) for tag, cls in classes.items()},
        "read_options": sorted(importlib.import_module("mixzoo.cli.saved_options").OPTION_KEYS.values()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--schema", action="store_true")
    if parser.parse_args().schema:
        (SAVED_DIRECTORY / "schema.json").write_text(json.dumps(build_schema(), indent=1) + "\n")
        return
    sys.path.insert(0, str(SAVED_DIRECTORY.parent))
    cases = importlib.import_module("saved_cases")  # defines the user's family
    output_directory = SAVED_DIRECTORY / f"v{FORMAT_VERSION}"
    output_directory.mkdir()  # fails if it exists: released fixtures are never rewritten
    expected_values = {}
    for name, result in create_new_results(cases.load_inputs).items():
        result.save(output_directory / f"{name}.nc")
        expected_values[name] = cases.collect_values(result, name)
    (output_directory / "expected-values.json").write_text(json.dumps(expected_values) + "\n")


if __name__ == "__main__":
    main()
