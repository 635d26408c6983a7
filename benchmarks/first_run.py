"""CPU seconds of a first run, which compiles its kernels, and of a second: `python -m benchmarks.first_run [case ...]`.

Each run is a new process, so its time includes the imports. The first starts with an empty `NUMBA_CACHE_DIR`.
"""

import resource
import subprocess
import sys
import tempfile

from benchmarks.harness import SINGLE_THREAD_ENV, print_table

CASES = {
    "demo": "import sys; from mixzoo.cli import main; sys.argv = ['mixzoo', 'demo']; main()",
    "gaussian": "mz.fit(mz.Mixture(mz.Gaussian(), 2), mz.datasets.load_faithful(), random_state=0)",
    "automatic": "mz.select(None, mz.datasets.load_penguins(), random_state=0)",
    "categorical": "mz.fit(mz.Mixture(mz.Categorical(), 2), mz.datasets.load_aeres(), random_state=0)",
    "dso": "mz.fit(mz.Mixture(mz.DSO(), 2), mz.datasets.load_aeres(), random_state=0)",
    "isr": "mz.fit(mz.Mixture(mz.ISR(), 2), mz.datasets.load_game(), random_state=0)",
    "curves": "mz.fit(mz.Mixture(mz.FunHDDC(), 2), mz.datasets.load_growth(), random_state=0)",
}


def time_process(code, directory):
    """Return the CPU seconds of a process that runs `code` in `directory` and caches its kernels there."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        [sys.executable, "-c", f"import mixzoo as mz\n{code}"],
        cwd=directory,
        env=SINGLE_THREAD_ENV | {"NUMBA_CACHE_DIR": directory},
        capture_output=True,
        check=True,
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    rows = []
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as directory:
            rows.append({"case": name} | {run: time_process(CASES[name], directory) for run in ("first", "second")})
    print_table("CPU seconds of a process", rows)


if __name__ == "__main__":
    main()
