"""`make breakages`: break a copy of the library in known ways, and expect nbval to fail."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Each entry: the file, the original text, its replacement, and a chapter that must fail.
BREAKAGES = {
    "triplet loss's sign": (
        "similarity/cnn/losses.py",
        "distances = margin * same - scores",
        "distances = margin * same + scores",
        "08_triplet_loss",
    ),
    "softmax loss's sign": (
        "similarity/cnn/losses.py",
        "tf.cast(same, logits.dtype), logits)",
        "tf.cast(same, logits.dtype), -logits)",
        "09_softmax_loss",
    ),
    "CP-APR's update": (
        "phenotyping/solvers/cp_apr.py",
        "factor *= phi",
        "factor *= phi**2",
        "03_convergence",
    ),
    "search's update": (
        "phenotyping/backends/numba_cpu/kernels.py",
        "new = new + shares * ratio",
        "new = new + shares",
        "02_phenotypes",
    ),
    "window's last day": (
        "records/features/observation_window.py",
        "day < stop",
        "day <= stop",
        "01_data",
    ),
    "window's first day": (
        "records/features/observation_window.py",
        "day >= start",
        "day > start",
        "01_data",
    ),
    "split": (
        "similarity/splits.py",
        "range(3))\n    return train, validation, test",
        "range(3))\n    return np.union1d(train, test), validation, test",
        "08_triplet_loss",
    ),
}


def run_nbval_on_breakage(file, original, replacement, chapter):
    """Return the failure's last line, or None if the chapter passed."""
    with tempfile.TemporaryDirectory() as directory:
        source = shutil.copytree(ROOT / "lib" / "phenokin", Path(directory, "phenokin")) / file
        assert source.read_text().count(original) == 1, f"{file} no longer has {original!r} once"
        source.write_text(source.read_text().replace(original, replacement))
        notebook = shutil.copy(ROOT / "notebooks" / f"{chapter}.ipynb", directory)
        command = [sys.executable, "-m", "pytest", "-x", "--nbval-lax", "--nbval-current-env"]
        environment = os.environ | {"PYTHONPATH": directory, "PHENOKIN_SOURCES": str(ROOT)}
        process = subprocess.run(
            [*command, notebook], cwd=directory, env=environment, capture_output=True
        )
    report = re.sub(r"\x1b\[[\d;]*m", "", process.stdout.decode())
    reasons = re.findall(r"^\w+Error\b.*|Cell outputs differ", report, re.MULTILINE)
    return reasons[-1][:100] if process.returncode == 1 and reasons else None


if __name__ == "__main__":
    undetected_count = 0
    for name, breakage in BREAKAGES.items():
        reason = run_nbval_on_breakage(*breakage)
        undetected_count += reason is None
        print(f"{name}, in {breakage[-1]}: {reason or 'NOT DETECTED'}", flush=True)
    sys.exit(undetected_count)
