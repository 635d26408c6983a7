import os
import pickle
import subprocess
import sys

import numba
import pytest

SOURCES = {
    "__init__": "",
    "constants": "import numpy as np\nSCALE = 2.0\nTABLE = np.array([100.0])\n",
    "unrelated": "def format_title():\n    return 'first'\n",
    "leaf": "from numba import njit\n@njit(inline='always')\ndef get_offset():\n    return 1.0\n",
    "intrinsics": """
from numba import types
from numba.extending import intrinsic
@intrinsic
def combine(_, a, b):
    return types.float64(a, b), lambda context, builder, signature, args: builder.fadd(*args)
""",
    "overloads": """
from numba.extending import overload
from cachedemo.leaf import get_offset
def add_offset(x):
    raise NotImplementedError
@overload(add_offset)
def compile_add_offset(x):
    return lambda x: x + get_offset()
""",
    "main": """
from mixzoo.core.jit import kernel
from cachedemo import constants, unrelated
from cachedemo.constants import SCALE
from cachedemo.intrinsics import combine
from cachedemo.overloads import add_offset
@kernel
def evaluate(x):
    return combine(add_offset(x) * SCALE, constants.TABLE[0])
""",
}


@pytest.fixture
def package(tmp_path, monkeypatch):
    directory = tmp_path / "cachedemo"
    directory.mkdir()
    for name, source in SOURCES.items():
        (directory / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return directory


def edit_module(package, name, old, new):
    """Keep the modification time, as an installer may."""
    path = package / f"{name}.py"
    status = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def run_kernel(before_call=""):
    """The result of evaluate(3.0) in a new process, and the number of cache hits."""
    program = f"from cachedemo.main import evaluate as f\n{before_call}\nprint(f(3.0), f.stats.cache_hits.total())"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-B", "-c", program], env=environment, text=True)
    value, hit_count = output.split()
    return float(value), int(hit_count)


def test_cache_is_invalidated_by_dependencies_only(package):
    assert run_kernel() == ((3 + 1) * 2 + 100, 0)
    edit_module(package, "unrelated", "first", "other")
    os.utime(package / "leaf.py", (1e9, 1e9))
    assert run_kernel() == ((3 + 1) * 2 + 100, 1)
    for name, old, new, expected in [
        ("leaf", "1.0", "5.0", (3 + 5) * 2 + 100),
        ("overloads", "x + get", "x * get", 3 * 5 * 2 + 100),
        ("constants", "2.0", "4.0", 3 * 5 * 4 + 100),
        ("constants", "100.0", "200.0", 3 * 5 * 4 + 200),
        ("intrinsics", "fadd", "fsub", 3 * 5 * 4 - 200),
    ]:
        edit_module(package, name, old, new)
        assert run_kernel() == (expected, 0), name


def test_upgrade_during_a_process_does_not_cache_stale_code(package):
    upgrade = f"open({str(package / 'leaf.py')!r}, 'w').write({SOURCES['leaf'].replace('1.0', '5.0')!r})"
    assert run_kernel(upgrade) == ((3 + 1) * 2 + 100, 0)
    assert run_kernel() == ((3 + 5) * 2 + 100, 0)


def test_disabled_jit_raises_an_error_that_names_the_variable():
    program = """
import mixzoo as mz
data = mz.datasets.load_faithful()
for call in (lambda: mz.fit(mz.Mixture(mz.Gaussian(), 2), data), lambda: mz.select(None, data)):
    try:
        call()
    except mz.MixzooError as error:
        print(error)
"""
    output = subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, text=True
    )
    assert [line.startswith("NUMBA_DISABLE_JIT is set") for line in output.splitlines()] == [True, True]


def test_index_that_names_a_removed_class_is_discarded(package):
    run_kernel()
    (index_path,) = package.glob("__pycache__/main.evaluate*.nbi")
    index_path.write_bytes(pickle.dumps(numba.__version__) + b"ccachedemo.constants\nRemovedType\n.")
    assert run_kernel() == ((3 + 1) * 2 + 100, 0)
