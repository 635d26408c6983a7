"""Files saved by released versions, which every later one must load. Never rewrite them: add a directory.

The expected values in saved/v1 were computed by the code that wrote version 1.
"""

import json
import re
from dataclasses import dataclass

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from saved.write_fixtures import SAVED_DIRECTORY, build_schema, convert_fixture, load_fixture
from saved_cases import PREDICT_INPUTS, collect_values, load_inputs, run_predict

import mixzoo as mz
from mixzoo.core.serialization import (
    FORMAT_VERSION,
    Saveable,
    from_arrays,
    load_read_options,
    manifest,
    to_arrays,
)
from mixzoo.core.serialization.version1_names import CLASSES

FIXTURES = sorted([*SAVED_DIRECTORY.glob("v*/*.nc"), *SAVED_DIRECTORY.glob("v*/*.netcdf")])
VERSION_1_FIXTURES = [path for path in FIXTURES if path.parent.name == "v1"]
EXPECTED_VALUES = json.loads((SAVED_DIRECTORY / "v1/expected-values.json").read_text())
for later_path in sorted(SAVED_DIRECTORY.glob("v[2-9]/expected-values.json")):
    EXPECTED_VALUES |= json.loads(later_path.read_text())
EXPECTED_TOTALS = json.loads((SAVED_DIRECTORY / "v1/expected.json").read_text())
SCHEMA = json.loads((SAVED_DIRECTORY / "schema.json").read_text())


def format_id(path):
    return f"{path.parent.name}/{path.stem}"


def assert_values_match(actual, expected):
    """`actual` may have more entries, such as table columns that were added later."""
    for key, values in expected.items():
        if all(isinstance(value, float) for value in values):
            assert_allclose(actual[key], values, rtol=1e-9, atol=1e-9, err_msg=key)
        else:
            np.testing.assert_equal(actual[key], values, err_msg=key)


def compute_totals(result, name):
    """Sums over all input rows, as stored in expected.json."""
    data = load_inputs(name)
    if hasattr(result, "candidates_"):
        return result.predictive(data).to_frame().select_dtypes("number").to_numpy().sum(axis=0)
    if isinstance(result, mz.Selection):
        return np.array([member.logp(data).sum() for member in (*result.fits, *result.posteriors)])
    options = {"covariates": np.arange(40)} if name.endswith("covariates") else {}
    return np.r_[
        result.logp(data, **options).sum(), result.predict_proba(data, **options).sum(axis=0), result.memberships[5]
    ]


@pytest.mark.parametrize("path", FIXTURES, ids=format_id)
def test_fixture_loads_with_expected_values(path):
    result = load_fixture(path)
    assert_values_match(collect_values(result, path.stem), EXPECTED_VALUES[path.stem])
    if path.stem in EXPECTED_TOTALS:
        assert_allclose(compute_totals(result, path.stem), EXPECTED_TOTALS[path.stem], rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("path", VERSION_1_FIXTURES, ids=format_id)
def test_fixture_saved_in_current_format_reloads_identically(path, tmp_path):
    new_path = convert_fixture(path, tmp_path)
    original, reloaded = load_fixture(path), load_fixture(new_path)
    assert f'{{"format_version": {FORMAT_VERSION},'.encode() in new_path.read_bytes()
    np.testing.assert_equal(collect_values(reloaded, path.stem), collect_values(original, path.stem))
    if isinstance(original, Saveable):
        np.testing.assert_equal(to_arrays(reloaded), to_arrays(original))
    if hasattr(original, "summary"):
        assert reloaded.summary() == original.summary()
    if path.suffix == ".nc":
        assert load_read_options(new_path) == load_read_options(path)


@pytest.mark.parametrize("path", [path for path in FIXTURES if path.stem in PREDICT_INPUTS], ids=format_id)
def test_predict_applies_stored_options(path, tmp_path):
    assert set(load_read_options(path)) <= set(SCHEMA["read_options"])
    assert_values_match(run_predict(path, tmp_path), EXPECTED_VALUES[f"{path.stem}/predict"])


@pytest.mark.parametrize(("name", "has_crossover"), [("numbers-graft", True), ("numbers-unconfirmed", False)])
def test_disputed_does_not_depend_on_run_kinds(name, has_crossover):
    fit = mz.load(SAVED_DIRECTORY / "v1" / f"{name}.nc")
    assert ("graft" in set(fit.starts["kind"])) == has_crossover
    arrays = to_arrays(fit)
    arrays["manifest"] = np.frombuffer(arrays["manifest"].tobytes().replace(b'"graft"', b'"renamed"'), np.int8)
    assert from_arrays(arrays).disputed is True


def test_inference_data_from_arviz_0_23_loads():
    posterior = mz.Posterior(az.from_netcdf(SAVED_DIRECTORY / "arviz" / "0.23.netcdf", engine="h5netcdf"))
    assert_allclose(posterior.logp(mz.datasets.load_faithful()[:40]).sum(), -165.37330703)
    assert_allclose(posterior.memberships[5], [0.48600666, 0.51399334])


def test_arviz_data_from_newer_version_is_rejected(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(manifest, "FORMAT_VERSION", 99)
        path = convert_fixture(SAVED_DIRECTORY / "v1/counts-sample.netcdf", tmp_path)
    with pytest.raises(mz.DataError, match=r"version 99.*Upgrade"):
        mz.Posterior(xr.load_datatree(path, engine="h5netcdf"))


def test_every_version_1_class_is_in_a_fixture():
    content = b"".join(path.read_bytes() for path in VERSION_1_FIXTURES)
    names = {name.decode() for name in re.findall(rb'\{"class": \["([\w.]+)"', content)}
    assert names == {*CLASSES, "user.Rayleigh"}


def test_every_later_class_is_in_a_fixture():
    content = b"".join(path.read_bytes() for path in FIXTURES if path.parent.name != "v1")
    tags = {tag.decode() for tag in re.findall(rb'\{"class": \["([\w.-]+)"', content)}
    assert set(SCHEMA["classes"]) <= tags


def test_tags_and_keys_match_schema():
    assert build_schema() == SCHEMA, "The file format changed. After a rename, keep the old `tag` and `keys`."


def test_files_load_after_class_and_field_are_renamed(tmp_path, monkeypatch):
    old_path = SAVED_DIRECTORY / "v1/rankings-data.nc"
    new_path = convert_fixture(old_path, tmp_path)
    monkeypatch.delitem(Saveable.registry, "rankings")

    @dataclass
    class Preferences(Saveable, tag="rankings", keys={"item_names": "items"}):
        codes: np.ndarray
        item_names: tuple
        index: pd.Index
        counts: None
        presentation: None
        probability: None

    for path in (old_path, new_path):
        result = mz.load(path)
        assert (type(result), result.item_names) == (Preferences, ("a", "b", "c"))


@pytest.fixture
def isolated_registry(monkeypatch):
    build_schema()  # imports every library class before the registry is copied
    monkeypatch.setattr(Saveable, "registry", dict(Saveable.registry))


@pytest.mark.usefixtures("isolated_registry")
def test_version_1_user_class_keeps_inherited_and_own_fields():
    @dataclass(frozen=True, eq=False)
    class CustomPrior(Saveable.registry["dso.prior"]):
        origin: float = 0.0

    node = {"class": ["user.CustomPrior", {"law": "inherited", "origin": 2.5}]}
    prior = from_arrays({"manifest": np.frombuffer(json.dumps(node).encode(), np.int8)})
    tag, fields = json.loads(to_arrays(prior)["manifest"].tobytes())["content"]["class"]
    assert (tag, fields["model"], fields["origin"]) == ("user.CustomPrior", "inherited", 2.5)


def test_library_class_without_tag_cannot_be_saved():
    subclass = type("Untagged", (mz.Poisson,), {"__module__": "mixzoo.example"})
    with pytest.raises(mz.MixzooError, match=r"Untagged cannot be saved.*`tag`"):
        to_arrays(subclass())


def test_duplicate_tag_is_rejected():
    with pytest.raises(TypeError, match="tag='poisson': Poisson already has it"):
        type("Duplicate", (mz.Poisson,), {}, tag="poisson")


@pytest.mark.usefixtures("isolated_registry")
@pytest.mark.parametrize(("keys", "message"), [({"absent": "a"}, "absent"), ({"first": "second"}, "same saved key")])
def test_invalid_keys_are_rejected(keys, message):
    @dataclass
    class Pair(Saveable, keys=keys):
        first: int
        second: int

    with pytest.raises(TypeError, match=message):
        to_arrays(Pair(1, 2))
