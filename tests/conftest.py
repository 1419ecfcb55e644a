import pytest

import ffengine


@pytest.fixture
def cho():
    return ffengine.load("CHO_cho_2008")
