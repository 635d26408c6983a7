import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy import stats

ROOT = Path(__file__).parents[1]
COUNTS = [0, 1, 1, 2, 3, 5, 8]
PROGRAM = f"import mixzoo as mz; print(mz.__file__); print(mz.fit(mz.Mixture(mz.Poisson(), 1), {COUNTS}).loglik)"


def test_fit_runs_without_writable_cache(tmp_path):
    package, sources = tmp_path / "mixzoo", shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "interface", package, ignore=sources)
    for name in ("aggregation", "core", "datasets", "inference", "models"):
        shutil.copytree(ROOT / name, package / name, ignore=sources)
    # A file at the path of each cache directory blocks writing even for root.
    for path in [*(module.with_name("__pycache__") for module in package.rglob("__init__.py")), tmp_path / "home"]:
        path.touch()
    before = set(tmp_path.rglob("*"))
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "home"))
    process = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    source, loglik = process.stdout.splitlines()
    assert Path(source).parent == package
    assert np.isclose(float(loglik), stats.poisson.logpmf(COUNTS, np.mean(COUNTS)).sum())
    assert "is compiling" in process.stderr
    assert "NUMBA_CACHE_DIR" in process.stderr
    assert set(tmp_path.rglob("*")) == before
