"""CPU seconds to read a CSV file of 1,000,000 rows and 20 columns: `python -m benchmarks.reading`.

The command line's path runs from the file to the numeric frame that a fit receives. Exits with an error if it, or
`read_table`, takes more than `MAX_RATIO` times as long as `pandas.read_csv`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.harness import measure_min_time, print_table
from mixzoo.cli.readers.mixed import read_mixed_table
from mixzoo.cli.source import Source
from mixzoo.datasets import read_table

SHAPE = (1_000_000, 20)
MAX_RATIO = 3
REPEAT_COUNT = 2


def generate_tables():
    rng = np.random.default_rng(0)
    yield "distinct floats, 17 digits", rng.normal(size=SHAPE)
    yield "floats, 6 decimals, 5% missing", np.where(rng.random(SHAPE) < 0.05, np.nan, rng.normal(size=SHAPE).round(6))
    yield "integers from 1 to 5", rng.integers(1, 6, size=SHAPE)


def read_as_command_line(path):
    return read_mixed_table(Source(path)).frame


def measure_readers(path, expected):
    readers = {"read_table": lambda: read_table(path).numbers(), "command line": lambda: read_as_command_line(path)}
    baseline = measure_min_time(lambda: pd.read_csv(path), REPEAT_COUNT)
    row = {"pandas.read_csv": baseline}
    for name, read in readers.items():
        np.testing.assert_array_equal(read(), expected)
        row[name] = measure_min_time(read, REPEAT_COUNT)
    return row | {"largest ratio": max(row[name] for name in readers) / baseline}


def main():
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "table.csv"
        for description, values in generate_tables():
            arrays = {f"x{index}": pa.array(column, from_pandas=True) for index, column in enumerate(values.T)}
            pyarrow.csv.write_csv(pa.table(arrays), path, pyarrow.csv.WriteOptions(quoting_header="none"))
            rows.append({"cells": description} | measure_readers(path, values))
    print_table("CPU seconds for 1,000,000 rows and 20 columns", rows)
    if any(row["largest ratio"] > MAX_RATIO for row in rows):
        sys.exit(f"A reader took more than {MAX_RATIO} times as long as pandas.read_csv.")


if __name__ == "__main__":
    main()
