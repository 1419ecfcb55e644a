import ase.build
import pytest

import ffengine
from ffengine.core.fusion import eager
from tests.contract import PotentialContract
from tests.structures import rattled, wet_crystal


class TestOrganic(PotentialContract):
    cutoff = 10.0

    @pytest.fixture
    def model(self):
        return ffengine.load("CHO_cho_2008")

    @pytest.fixture
    def molecule(self):
        return rattled("CH3COOH")

    @pytest.fixture
    def crystal(self):
        return wet_crystal()


class TestUncompiled(TestOrganic):
    """The route that a GPU takes."""

    @pytest.fixture(autouse=True)
    def _eager(self):
        with eager():
            yield


class TestMetalOxide(TestOrganic):
    @pytest.fixture
    def model(self):
        return ffengine.load("CHOFe_FeOH_2010")

    @pytest.fixture
    def molecule(self):
        return rattled(
            ase.Atoms("Fe2OH2", [[0, 0, 0], [2.3, 0, 0], [1.1, 1.4, 0.2], [1.2, 2.3, 0.5], [-1.3, 0.8, 0.6]])
        )

    @pytest.fixture
    def crystal(self):
        return rattled(ase.build.bulk("FeO", "rocksalt", a=4.3) * (2, 1, 1))
