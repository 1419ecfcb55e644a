"""Import this first to keep every numerical library, and any program started later, on one thread."""

import os
from pathlib import Path

os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"))

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
