import os

import pytest

import ffengine

os.environ["OMP_NUM_THREADS"] = "1"  # before torch loads: the tests share the cores as processes


@pytest.fixture
def no_check(monkeypatch):
    """For tests of something else, which would spend most of their time on the check of a fitted field."""
    monkeypatch.setattr("ffengine.fitting.results.result.check_fit", lambda *_: None)


@pytest.fixture
def cho():
    return ffengine.load("CHO_cho_2008")
