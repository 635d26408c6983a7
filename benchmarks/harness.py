"""Single-threaded timing, memory measurement, external data and table output for the benchmarks."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

SINGLE_THREAD_ENV = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def time_call(call):
    """Return the CPU seconds and the result of `call()`."""
    with threadpool_limits(1):
        start = time.process_time()
        result = call()
        return time.process_time() - start, result


def measure_min_time(call, repeat_count):
    return min(time_call(call)[0] for _ in range(repeat_count))


def time_over_seeds(call, seed_count=3):
    """Return the median CPU seconds and the results of `call(seed)` for `seed_count` seeds, after a warm-up call."""
    call(seed_count)
    seconds, results = zip(*(time_call(lambda s=seed: call(s)) for seed in range(seed_count)), strict=True)
    return float(np.median(seconds)), results


def find_external_file(name):
    """Return the path of `name` in the MIXZOO_DATA directory, or None if it does not exist."""
    path = Path(os.environ.get("MIXZOO_DATA", ".")) / name
    if not path.exists():
        print(f"skipped: {name} is not under MIXZOO_DATA")
        return None
    return path


def load_best_known():
    return json.loads((Path(__file__).parents[1] / "tests/reference/best_known.json").read_text())


def run_r(package, code, table):
    """Run R `code` with `table` bound to `x`. Return one array per `report` call, or None if there is no output."""
    for rscript in filter(shutil.which, os.environ.get("RSCRIPT", "Rscript").split(os.pathsep)):
        if subprocess.run([rscript, "-e", f"library({package})"], capture_output=True).returncode == 0:
            break
    else:
        print(f"skipped: the R package {package} is not installed")
        return None
    with tempfile.TemporaryDirectory() as directory:
        pd.DataFrame(table).to_csv(Path(directory) / "x.csv", index=False)
        (Path(directory) / "run.R").write_text(
            f"suppressMessages(library({package})); x <- as.matrix(read.csv('x.csv'))\n"
            "report <- function(...) cat('\\nRESULT', format(c(...), digits = 12), '\\n')\n"
            f"cpu <- function(expr) sum(system.time(expr)[1:2])\n{code}"
        )
        process = subprocess.run(
            [rscript, "run.R"], cwd=directory, env=SINGLE_THREAD_ENV, capture_output=True, text=True
        )
    rows = [line.split()[1:] for line in process.stdout.splitlines() if line.startswith("RESULT")]
    if not rows:
        print(f"skipped: {package} failed: {process.stderr[-300:]}")
        return None
    return [np.array([np.nan if cell == "NA" else float(cell) for cell in row]) for row in rows]


def measure_peak_memory(code):
    """Run Python `code` in a subprocess and return its peak resident gigabytes and CPU seconds."""
    epilogue = (
        "\nimport re, time\n"
        "print(int(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]), time.process_time())"
    )
    process = subprocess.run(
        [sys.executable, "-c", code + epilogue], env=SINGLE_THREAD_ENV, stdout=subprocess.PIPE, check=True
    )
    kilobytes, seconds = map(float, process.stdout.split()[-2:])
    return {"peak GB": kilobytes * 1024 / 1e9, "seconds": seconds}


def print_table(title, rows):
    """Print rows as a Markdown table."""
    table = pd.DataFrame(rows)
    print(f"\n{title}\n\n| {' | '.join(table.columns)} |\n|{'---|' * table.shape[1]}")
    for row in table.astype(object).itertuples(index=False):
        print("| " + " | ".join(_format_cell(value) for value in row) + " |", flush=True)


def _format_cell(value):
    if not isinstance(value, float):
        return str(value)
    return "" if np.isnan(value) else f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3g}"


def run_benchmarks(*benchmarks):
    """Run each function `benchmark_<part>` whose part is named on the command line, or all if none is named."""
    for benchmark in benchmarks:
        if benchmark.__name__.removeprefix("benchmark_") in sys.argv[1:] or len(sys.argv) == 1:
            benchmark()
