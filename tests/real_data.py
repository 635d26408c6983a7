"""Real data sets that are not bundled. A test that reads one is skipped unless it is under MIXZOO_DATA."""

import os
from pathlib import Path

import pandas as pd
import pytest


def read_real_data(name):
    path = Path(os.environ.get("MIXZOO_DATA", "absent"), f"{name}.csv")
    if not path.exists():
        pytest.skip(f"needs {name}.csv under MIXZOO_DATA")
    return pd.read_csv(path)
