import os

import pytest

import ffengine

os.environ["OMP_NUM_THREADS"] = "1"  # before torch loads: the tests share the cores as processes


@pytest.fixture
def cho():
    return ffengine.load("CHO_cho_2008")
