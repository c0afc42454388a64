"""``python -m benchmarks`` runs every timing benchmark and stores the results."""

import subprocess
import sys

from benchmarks.harness import ROOT

TIMING_BENCHMARKS = (
    "features",
    "commands",
    "limestone",
    "networks",
    "baselines",
    "scale",
    "shards",
    "layouts",
)

for name in TIMING_BENCHMARKS:
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True, cwd=ROOT)
