"""Process-wide settings that make the suite faster."""

import gc
import os

# Workers and subprocesses inherit these. With a worker on each core, more threads would only busy-wait.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")


def pytest_collection_finish():
    gc.freeze()  # the imported modules and the collected tests are never garbage, so collections need not traverse them


def pytest_itemcollected(item):
    """Running every page of the manual is a sweep, of which `make test` keeps the README."""
    if item.name.startswith("test_examples_run[") and "README" not in item.name:
        item.add_marker("slow")
