"""The list of packages in pyproject.toml is explicit, so a new directory is easily left out of the wheel."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DIRECTORIES = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["package-dir"]


@pytest.fixture
def project(tmp_path):
    """A copy of the sources, free of the build files that could mask an omission."""
    for directory in DIRECTORIES.values():
        shutil.copytree(ROOT / directory, tmp_path / directory, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ["pyproject.toml", "README.md", "LICENSE"]:
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def test_wheel_contains_every_source_and_data_file(project):
    expected = {
        f"{package.replace('.', '/')}/{file.relative_to(project / directory).as_posix()}"
        for package, directory in DIRECTORIES.items()
        for file in (project / directory).rglob("*")
        if file.is_file()
    }
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    built = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr
    with zipfile.ZipFile(next(project.glob("dist/*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert "mixzoo/datasets/data/aeres.csv" in packed
    assert packed == expected


def test_every_top_level_package_is_mapped():
    packages = {file.parent.name for file in ROOT.glob("*/__init__.py")} - {"tests", "benchmarks"}
    assert packages == set(DIRECTORIES.values())
