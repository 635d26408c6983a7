"""Simulation-based calibration with tuned samplers: `python -m benchmarks.calibration [replicates] [case ...]`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from calibration import CASES_WITH_PRIOR, NARROW_PRIORS, NONCONJUGATE_CASES, compute_calibration_p_value

if __name__ == "__main__":
    replicate_count = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    print(f"{replicate_count} replicates: the smallest p-value, times the number of tests")
    for name in sys.argv[2:] or NONCONJUGATE_CASES:
        case, priors = CASES_WITH_PRIOR[name], NARROW_PRIORS.get(name)
        p_value = compute_calibration_p_value(case, replicate_count, 7, 2, seed=1, tune=12, priors=priors)
        print(f"{name}: {p_value:.3f}", flush=True)
