import copy
import json
from pathlib import Path

import pytest
import safetensors.torch
import torch
from numpy.testing import assert_allclose

import ffengine
from ffengine import FFEngineError, FFEngineWarning, Region, Sum
from tests.contract import PotentialContract
from tests.hybrid.samples import network
from tests.opls import samples
from tests.structures import rattled, wet_crystal


class TestContract(PotentialContract):
    cutoff = 10.0

    @pytest.fixture(scope="class")
    @classmethod
    def model(cls):
        return ffengine.load("CHO_cho_2008") + network()

    @pytest.fixture
    def molecule(self):
        return rattled("CH3CHO")

    @pytest.fixture
    def crystal(self):
        return wet_crystal()

    def test_smooth_at_the_cutoff(self, model, molecule):
        """ReaxFF equilibrates charges between fragments at any distance, so only the network's cutoff is crossed."""
        self.cutoff = network().cutoff
        super().test_smooth_at_the_cutoff(network() + network(), molecule)


def test_each_part_keeps_its_range_and_its_offsets_count_once(cho):
    cho.offsets[1], other = -13.0, copy.deepcopy(network())
    other.offsets[8] = -2000.0
    inner = cho + other
    inner.offsets[6] = 5.0
    total, atoms = inner + network("ANI"), wet_crystal()
    assert [type(part).__name__ for part in total.parts] == ["ReaxFF", "MACE", "ANI"]
    out, parts = total.evaluate(atoms, stress=True), [part.evaluate(atoms, stress=True) for part in total.parts]
    for name, own in {"energy": 5.0, "forces": 0, "stress": 0}.items():
        assert_allclose(out[name], sum(part[name] for part in parts) + own, rtol=0, atol=1e-9)
    assert_allclose(out["charges"], parts[0]["charges"], atol=1e-12)


def test_two_models_of_one_kind_share_nothing(cho):
    other, atoms = ffengine.load("CHNO_RDX_2003"), wet_crystal()
    atoms.calc = (cho + other).calculator()
    for _ in range(3):
        atoms.rattle(0.02)
        assert_allclose(atoms.get_forces(), sum(m.evaluate(atoms)["forces"] for m in (cho, other)), atol=1e-5)


def test_saved_as_one_file_with_settings_and_precisions(cho, tmp_path):
    cho.charge_response = False
    cho.tables["bonds"][0, 0] *= 1.01
    inner = copy.deepcopy(network()).float() + network("ANI")
    model, atoms = Region(inner, cho, "C=O") + network(), wet_crystal()
    model.offsets[6] = -1000.0
    model.save(tmp_path / "a+b.safetensors")
    loaded = ffengine.load(str(tmp_path / "a+b.safetensors"))
    assert (loaded.name, loaded.parts[0].network.parts[0].dtype) == (model.name, torch.float32)
    for name in ("energy", "forces"):
        assert_allclose(loaded.evaluate(atoms)[name], model.evaluate(atoms)[name], rtol=0, atol=1e-9)
    assert len(ffengine.load(f"{tmp_path / 'a+b.safetensors'} + mace").parts) == 3


def test_a_file_of_the_first_format_still_opens():
    model = ffengine.load(Path(__file__).parent / "saved/format-1.safetensors")
    assert model.evaluate(rattled("CH3CHO"))["energy"].item() == pytest.approx(-23.288137, abs=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 99}, "newer ffengine"), ({"model": {"kind": "os.system"}}, "damaged")],
)
def test_a_strange_header_is_refused(change, message, tmp_path):
    (network() + network()).save(path := tmp_path / "model.safetensors")
    with safetensors.safe_open(path, "pt") as stream:
        ((key, text),) = stream.metadata().items()
    path.write_bytes(
        safetensors.torch.save(safetensors.torch.load(path.read_bytes()), {key: json.dumps(json.loads(text) | change)})
    )
    with pytest.raises(FFEngineError, match=message):
        ffengine.load(path)


def test_the_exported_library_says_that_it_is_a_part(cho, tmp_path):
    cho.tables["bonds"][0, 0] *= 1.01
    with pytest.warns(FFEngineWarning, match="only the classical part of .*cho_2008 \\+ MACE"):
        (cho + network()).export_library().save_frc(tmp_path / "part.frc")
    assert "only the classical part" in (tmp_path / "part.frc").read_text()
    atoms = rattled("CH3OH")
    assert_allclose(ffengine.load(tmp_path / "part.frc").evaluate(atoms)["energy"], cho.evaluate(atoms)["energy"])
    with pytest.raises(FFEngineError, match="0 classical parts"):
        (network() + network()).export_library()


def test_load_joins_names_and_routes_options():
    model = ffengine.load("CHO_cho_2008+mace", charge_response=False, r_max=3.0, dtype="float32")
    classical, learner = model.parts
    assert isinstance(model, Sum) and {model.dtype, classical.dtype, learner.dtype} == {torch.float32}
    assert (classical.charge_response, learner.config.r_max) == (False, 3.0)
    assert model.prepared([rattled("H2O")]).parts[1].elements == ["H", "O"]
    with pytest.raises(FFEngineError, match="'mcae' is neither a file"):
        ffengine.load("CHO_cho_2008+mcae")


def test_rigid_water_stays_rigid_in_a_sum():
    (rigid,) = (samples.model("oplsaa-tip3p") + network()).constraints(samples.conformer("O"))
    assert len(rigid.pairs) == 3
