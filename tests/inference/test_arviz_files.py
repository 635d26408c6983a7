"""One netCDF file opens with both `mz.load` and `az.from_netcdf`."""

import pickle
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.cli.app import app
from mixzoo.core.serialization import load_read_options

pytestmark = pytest.mark.filterwarnings("ignore::mixzoo.ConvergenceWarning", "ignore:Estimated shape parameter")
DATA = pd.DataFrame(np.random.default_rng(0).poisson(np.c_[[2, 9] * 15], (30, 2)), columns=["a", "b"])
OPTIONS = {"draws": 50, "tune": 10, "chains": 2, "random_state": 0}
SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"


@pytest.fixture(scope="module")
def tree():
    return mz.sample(mz.Mixture(mz.Poisson(), 2), DATA, **OPTIONS)


def test_saved_posterior_opens_in_both_libraries(tree, tmp_path):
    mz.Posterior(tree).save(tmp_path / "fit.nc")
    xr.testing.assert_equal(az.from_netcdf(tmp_path / "fit.nc"), tree)
    assert_array_equal(mz.load(tmp_path / "fit.nc").logp(DATA), mz.Posterior(tree).logp(DATA))


@pytest.mark.parametrize("draws", [slice(None), slice(10, None, 2)], ids=["all", "subset"])
def test_arviz_file_loads_as_posterior(tree, draws, tmp_path):
    tree.isel(draw=draws).to_netcdf(tmp_path / "draws.nc")
    assert_array_equal(mz.load(tmp_path / "draws.nc").logp(DATA), mz.Posterior(tree.isel(draw=draws)).logp(DATA))


@pytest.mark.parametrize("path", sorted(SAVED_DIRECTORY.glob("*/*.netcdf")), ids=lambda path: path.parent.name)
def test_older_arviz_file_loads_as_posterior(path):
    assert_array_equal(mz.load(path).memberships, mz.Posterior(az.from_netcdf(path, engine="h5netcdf")).memberships)


def test_command_line_files_open_in_both_libraries(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("data.csv", index_label="id")
    command = "sample data.csv --id id --model poisson --clusters 2 --draws 50 --no-report"
    assert CliRunner().invoke(app, command).exit_code == 0
    assert load_read_options("results/fit.nc")["id_column"] == "id"
    for path in ("results/fit.nc", "results/arviz.nc"):
        assert_allclose(az.loo(az.from_netcdf(path)).elpd, mz.load(path).loo()["elpd"], rtol=1e-2)
        assert CliRunner().invoke(app, f"predict {path} data.csv").exit_code == 0


def test_posterior_with_fractional_weights_saves_without_log_likelihood(tmp_path):
    options = OPTIONS | {"sample_weight": np.linspace(0.5, 1.5, 30), "log_likelihood": False}
    posterior = mz.Posterior(mz.sample(mz.Mixture(mz.Poisson(), 2), DATA, **options))
    posterior.save(tmp_path / "fit.nc")
    assert "log_likelihood" not in az.from_netcdf(tmp_path / "fit.nc")
    assert_array_equal(mz.load(tmp_path / "fit.nc").loo(), posterior.loo())


def test_damaged_or_foreign_file_raises_data_error(tree, tmp_path):
    path = tmp_path / "fit.nc"
    mz.Posterior(tree).save(path)
    content, weight_bytes = path.read_bytes(), tree.posterior["weight"].values[0, 0, 0].tobytes()
    xr.DataTree.from_dict({"posterior": tree.posterior.to_dataset()}).to_netcdf(path)
    for invalid_content in (path.read_bytes(), content[: len(content) // 2], content.replace(weight_bytes, bytes(8))):
        path.write_bytes(invalid_content)
        with pytest.raises(mz.DataError, match="damaged, or was not saved by mixzoo"):
            mz.load(path)


def test_manifest_is_never_unpickled_and_names_only_registered_classes(tree, tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return Path.mkdir, (tmp_path / "created",)

    state = tree["mixzoo"].to_dataset()
    manifests = [
        pickle.dumps(DirectoryCreator()),
        state["manifest"].values.tobytes().replace(b'"draws"', b'"os.mkdir"'),
    ]
    for manifest in manifests:
        edited = state.drop_vars("manifest").assign(manifest=("byte", np.frombuffer(manifest, np.int8)))
        xr.DataTree.from_dict({"mixzoo": edited}).to_netcdf(tmp_path / "fit.nc")
        with pytest.raises(mz.DataError):
            mz.load(tmp_path / "fit.nc")
    assert not (tmp_path / "created").exists()
