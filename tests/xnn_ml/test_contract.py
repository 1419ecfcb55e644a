import copy

import numpy as np
import pytest
import torch
from ase import Atoms, units
from scipy.spatial.transform import Rotation

import xnn_ml
from ffengine import Batch, FFEngineError, FFEngineWarning
from ffengine.core.derivatives import predict
from ffengine.core.fusion import eager
from tests.contract import PotentialContract
from tests.xnn_ml import support
from tests.xnn_ml.support import deviation, frames, small


class NeuralContract(PotentialContract):
    tolerance, cutoff = 1e-10, 3.5

    @pytest.fixture(scope="class")
    @classmethod
    def model(cls):
        return small(cls.__name__.removeprefix("Test"))

    @pytest.fixture
    def molecule(self):
        return support.rattled("CH3CONH2")

    @pytest.fixture
    def crystal(self):
        return support.crystal()

    def test_compiled_code_against_plain_torch(self, model):
        """Plain torch is what runs on other devices."""
        model, results = copy.deepcopy(model).requires_grad_(), []
        for mode in (torch.enable_grad, eager):
            with mode():
                out = model.evaluate(frames())
                slopes = torch.autograd.grad(out["forces"].square().sum(), model.parameters(), materialize_grads=True)
            results.append([out["energy"].detach(), out["forces"].detach(), *slopes])
        assert max(map(deviation, *results)) < 1e-11

    def test_tensors_follow_the_batch(self, model):
        """One made on torch's default device, here "meta", would fail as a CPU tensor does among a GPU's."""
        batch, expected = Batch.from_atoms(frames()), model.evaluate(frames())["forces"]
        with torch.device("meta"), eager():
            forces = predict(model.interactions, batch).forces
        assert deviation(forces, expected) < 1e-10

    def test_no_neighbours(self, model):
        lone, apart = model.evaluate(Atoms("O")), model.evaluate(Atoms("O2", [[0, 0, 0], [0, 0, 50]]))
        assert deviation(apart["energy"], 2 * lone["energy"]) < 1e-12
        assert not lone["forces"].any() and not apart["forces"].any()

    def test_straight_molecule(self, model):
        straight = Atoms("HCCH", np.outer([-1.7, -0.6, 0.6, 1.6], [0, 1, 0]))
        rotation, turned = Rotation.random(random_state=0).as_matrix(), straight.copy()
        turned.positions = straight.positions @ rotation.T
        expected = model.evaluate(straight)["forces"].numpy() @ rotation.T
        assert deviation(model.evaluate(turned)["forces"], expected) < 1e-10

    def test_unknown_element(self, model, molecule):
        with pytest.raises(FFEngineError, match=r"frame 1, atom 2 is Fe, but this \w+ knows only H, C, N, O"):
            model.evaluate([molecule, Atoms("HHFe", np.eye(3))])

    def test_seed_fixes_the_weights_and_leaves_torch_alone(self, model, molecule):
        state = torch.random.get_rng_state()
        same, other = (model.rebuilt(seed=seed).evaluate(molecule)["energy"] for seed in (0, 1))
        assert same == model.evaluate(molecule)["energy"] != other
        assert torch.equal(state, torch.random.get_rng_state())


class TestMACE(NeuralContract):
    def test_warns_that_it_ignores_a_charge(self, model, molecule):
        molecule.info["total_charge"] = 1
        with pytest.warns(FFEngineWarning, match="does not see total charges"):
            model.evaluate(molecule)


class TestNequIP(NeuralContract):
    pass


class TestAllegro(NeuralContract):
    pass


class TestANI(NeuralContract):
    cutoff = 5.1

    def test_members_and_their_spread(self, model):
        out = model.evaluate(frames())
        members = [model.member(index).evaluate(frames()) for index in range(2)]
        energies, forces = (torch.stack([x[name] for x in members], -1) for name in ("energy", "forces"))
        assert deviation(out["member_energies"], energies) < 1e-13
        assert deviation(out["energy_std"], energies.std(1)) < 1e-13
        assert deviation(out["forces"], forces.mean(-1)) < 1e-13
        with pytest.raises(FFEngineError, match="members 0 to 1, not 2"):
            model.member(2)


class TestBAMBOO(NeuralContract):
    tolerance, cutoff = 1e-6, None  # the Ewald sum is converged, not exact; Coulomb's law has no cutoff


class TestCACE(NeuralContract):
    pass


class TestSchNet(NeuralContract):
    pass


class TestPhysNet(NeuralContract):
    cutoff = 5.0


class TestLatentEwald(NeuralContract):
    tolerance, cutoff = 1e-6, None

    @pytest.fixture(scope="class")
    @classmethod
    def model(cls):
        return xnn_ml.LatentEwald(small("SchNet", n_interactions=1))

    def test_no_neighbours(self, model):
        lone, apart = model.evaluate(Atoms("O")), model.evaluate(Atoms("O2", [[0, 0, 0], [0, 0, 50]]))
        coulomb = units.Hartree * units.Bohr * lone["latent_charges"][0] ** 2 / 50
        assert deviation(apart["energy"], 2 * lone["energy"] + coulomb) < 1e-12 and coulomb > 1e-6


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("MACE", {"rmax": 4}, "rmax: no such setting .*r_max"),
        ("MACE", {"hidden_irreps": "8x0e+4x1o"}, "equal channels"),
        ("MACE", {"hidden_irreps": "8 scalars"}, "such as '32x0e"),
        ("MACE", {"max_ell": 8}, "lower max_ell or correlation"),
        ("NequIP", {"r_max": -1}, "r_max: .*greater than 0, got -1"),
        ("NequIP", {"per_edge_type_cutoff": {"Fe": 2}}, "only the model's elements"),
        ("Allegro", {"num_scalar_features": 10**6}, "4096"),
        ("ANI", {"elements": ["H", "Hh"]}, "chemical symbols"),
        ("BAMBOO", {"dim": 20}, "multiple of num_heads"),
        ("CACE", {"max_nu": 5}, "max_nu: .*less than or equal to 4"),
        ("PhysNet", {"sr_cut": 6, "lr_cut": 5}, "lr_cut must not be less"),
        ("SchNet", {"elements": ["Fm"]}, "raise max_z"),
        ("LatentEwald", {"model": "d3"}, "cannot be added to D3"),
        ("LatentEwald", {"ewald": {"exponent": 6}}, "only the flavour 'cace'"),
        ("Crystalformer", {"head_num": 3}, "multiple of head_num"),
        ("D3", {"functional": "pbe7"}, "no parameters for the functional 'pbe7'"),
        ("D3", {"s8": 1.0}, "also give a1 and a2"),
    ],
)
def test_bad_settings(name, settings, message):
    with pytest.raises(FFEngineError, match=message):
        getattr(xnn_ml, name)(**{"elements": ["H"], **settings})
