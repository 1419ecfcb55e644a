"""Access to reference data and peer programs: missing ones skip a test, except in CI, where they fail it."""

import importlib
import importlib.util
import os
import shutil
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def _require(available, what):
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not available")


def shared(relative):
    """The path of a reference file, such as ``shared("data/ffield/petn.extxyz")``."""
    _require((SHARED / relative).exists(), f"../shared/{relative}")
    return SHARED / relative


def peer_module(name):
    _require(importlib.util.find_spec(name.partition(".")[0]), f"the package {name}")
    return importlib.import_module(name)


def peer_program(name):
    _require(shutil.which(name), f"the program {name}")
    return shutil.which(name)
