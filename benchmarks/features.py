"""What ``interfaces.py`` times: each feature is a function from a size to a ``Case``, with its files written here."""

import contextlib
import io
import logging
import os
import pickle
import subprocess
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ase.build
import ase.io
import opls_speed
import reaxff_md
import seamm_ff_util
from ase import Atoms
from cores import DATA
from opls_accuracy import nci_smiles
from rdkit import Chem
from systems import dynamics_timer, on_grid, seconds, zinc_oxide_slab

import ffengine
import xnn_ml
from ffengine.engines import opls as exports
from ffengine.libraries import find_library
from ffengine.opls import molecules
from ffengine.opls.reading import embedded
from ffengine.simulate import md, relax

STEPS = 50  # of dynamics or relaxation
FIT_STEPS = 10
UPSTREAM = {"MACE": "mace", "NequIP": "nequip", "Allegro": "nequip", "ANI": "mace"}  # their environments
CODES = {"MACE": "mace-torch", "NequIP": "nequip", "Allegro": "allegro", "ANI": "torchani"}

model = cache(ffengine.load)


@dataclass
class Case:
    size: str
    python: Callable[[], object]
    command: str
    calculator: Callable[[], float] | None = None  # these two give their own seconds
    peer: Callable[[], float] | None = None
    peer_name: str = ""


def _written(frames: Any, name: str = "in.extxyz") -> str:
    ase.io.write(name, frames)
    return name


def _force_calls(potential: Any, atoms: Atoms) -> Callable[[], float]:
    atoms = atoms.copy()
    atoms.calc = potential.calculator()
    return lambda: seconds(lambda: (atoms.rattle(1e-3), atoms.get_forces()))


def _seamm(path: Path) -> Any:
    with contextlib.redirect_stdout(io.StringIO()):
        field = seamm_ff_util.Forcefield(str(path), uri_handler=lambda uri: path.parent / uri)
        field.initialize_biosym_forcefield(None)
    return field


def parse(rows: int) -> Case:
    """A shipped field, with a table of this many more rows."""
    text, path = find_library("CHO_cho_2008").read_text(), Path("big.frc").resolve()
    header = "#quadratic_bond extra\n\n> E = K2 * (R - R0)^2\n\n!Version Ref I J R0 K2\n"
    path.write_text(
        text.replace("#end", header + "".join(f"1.0 1 a{i} b{i} 1.{i} 300\n" for i in range(rows)) + "#end")
    )
    read, peer = partial(ffengine.read_library, path), lambda: seconds(partial(_seamm, path))
    return Case(f"{rows:,} rows", read, "diff big.frc big.frc", peer=peer, peer_name="SEAMM")


def type_molecules(count: int) -> Case:
    """NCI molecules. SEAMM finds types alone; ffengine also finds every term, and estimates what is missing."""
    chosen, library = nci_smiles()[-count:], model("oplsaa").library
    Path("in.smi").write_text("\n".join(chosen))

    def ours() -> None:
        molecules.mixture_from_smiles.cache_clear()
        list(map(ffengine.Typer(library).attempt, chosen))

    def theirs(assigner: Any) -> None:
        for smiles in chosen:
            mol = Chem.AddHs(Chem.MolFromSmiles(smiles))
            with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):  # it has no type for some
                assigner.assign(SimpleNamespace(to_RDKMol=lambda mol=mol: mol, n_atoms=mol.GetNumAtoms()))

    assigner = seamm_ff_util.FFAssigner(_seamm(DATA / "frc/oplsaa.frc"))
    assigner.draw_atom_types = lambda *_, **__: None  # it would save a picture of each failure
    logging.getLogger("seamm_ff_util").setLevel(logging.CRITICAL)
    peer = partial(seconds, partial(theirs, assigner))
    return Case(f"{count:,} molecules", ours, "type in.smi --json", peer=peer, peer_name="SEAMM")


def evaluate_metal(cells: tuple[int, int, int]) -> Case:
    """LAMMPS's time is that of the whole program, with its input written."""
    atoms, field = ase.build.bulk("Au", cubic=True) * cells, "HOAu_AuO_2010"
    atoms.rattle(0.05)

    def peer() -> float:
        return seconds(lambda: reaxff_md.lammps_seconds(field, atoms, "run 0\n", tabulated=False))

    python, command = partial(model(field).evaluate, atoms), f"energy {field} {_written(atoms)}"
    return Case(f"{len(atoms):,} atoms", python, command, _force_calls(model(field), atoms), peer, "LAMMPS")


def evaluate_molecules(count: int) -> Case:
    """Typed before, as OpenMM's systems are."""
    frames, field = [], model("oplsaa")
    for smiles in reversed(nci_smiles()):
        with contextlib.suppress(ffengine.FFEngineError):
            field.evaluate(atoms := embedded(smiles))
            frames.append(atoms)
        if len(frames) == count:
            break
    systems = [(atoms, opls_speed.openmm_opls.build(field.system(atoms))) for atoms in frames]

    def theirs() -> None:
        mm = opls_speed.openmm
        for atoms, system in systems:
            context = mm.Context(system, mm.VerletIntegrator(1.0), mm.Platform.getPlatformByName("Reference"))
            context.setPositions(atoms.positions / 10)
            opls_speed.openmm_forces(context)

    calculator = field.calculator()
    one_by_one = partial(seconds, lambda: [(calculator.reset(), calculator.get_forces(atoms)) for atoms in frames])
    command = f"energy oplsaa {_written(frames)}"

    def python() -> None:
        frames.reverse()  # or the lists of the last call would serve again
        field.evaluate(frames)

    return Case(f"{count:,} molecules", python, command, one_by_one, partial(seconds, theirs), "OpenMM")


def fit(count: int) -> Case:
    """Ours is the whole fit, with its scores and anchor; xnn's is as many gradients, on a batch made before."""
    import training_step

    frames = ase.io.read(DATA / "dft/ethanol/train.extxyz", f":{count}")
    settings = {"optimizer": "lbfgs", "max_steps": FIT_STEPS, "progress": False}
    command = f"fit CHO_cho_2008 {_written(frames)} --out out --optimizer lbfgs --max-steps {FIT_STEPS} --overwrite"
    step = training_step.steppers(frames)["xnn"]
    python = partial(ffengine.fit, model("CHO_cho_2008"), frames, **settings)
    return Case(f"{len(frames):,} frames", python, command, peer=lambda: FIT_STEPS * seconds(step), peer_name="xnn")


def relax_slab(cells: tuple[int, int]) -> Case:
    atoms, field = zinc_oxide_slab(*cells), "HOZn_ZNOH_2010"
    atoms.rattle(0.1)

    def python() -> None:
        with warnings.catch_warnings(action="ignore"):  # it is not meant to converge
            relax(model(field), atoms, steps=STEPS, fmax=1e-9, progress=False)

    command = f"relax {field} {_written(atoms)} --steps {STEPS} --fmax 1e-9 --overwrite"
    peer = partial(reaxff_md.lammps_seconds, field, atoms, f"minimize 0 0 {STEPS} {STEPS}\n", tabulated=True)
    return Case(f"{len(atoms):,} atoms", python, command, peer=peer, peer_name="LAMMPS")


def _dynamics(name: str, atoms: Atoms, timestep: float, options: str = "", **load: Any) -> Case:
    field, settings = model(name, **load), {"ensemble": "nve", "timestep": timestep}
    command = f"md {name} {_written(atoms)} --steps {STEPS} --ensemble nve --timestep {timestep} -o out --overwrite"
    timer, python = dynamics_timer(field, atoms, STEPS, timestep), partial(md, field, atoms, STEPS, **settings)
    return Case(f"{len(atoms):,} atoms", partial(python, progress=False), command + options, lambda: STEPS * timer())


def md_gas(counts: tuple[int, int, int]) -> Case:
    atoms = on_grid(ase.build.molecule("CH3CHO"), counts, 9.0)
    case = _dynamics("CHO_cho_2008", atoms, reaxff_md.TIMESTEP)
    case.peer = partial(reaxff_md.lammps_seconds, "CHO_cho_2008", atoms, reaxff_md.dynamics_script(STEPS), True)
    case.peer_name = "LAMMPS"
    return case


@cache
def _methanol() -> Atoms:
    return opls_speed.settled("CO", 5, 4.08, steps=200)


def md_liquid(copies: tuple[int, int, int]) -> Case:
    """At our default Ewald tolerance, 1e-5, in both engines."""
    atoms = _methanol() * copies
    case, theirs = _dynamics("oplsaa", atoms, 0.5, " --dtype float32", dtype="float32"), opls_speed.openmm_dynamics
    timer = theirs(atoms, 1e-5)
    case.peer, case.peer_name = lambda: STEPS * timer(STEPS // 5), "OpenMM"
    return case


def export(copies: tuple[int, int, int]) -> Case:
    atoms = _methanol() * copies
    command = f"export oplsaa {_written(atoms)} --to gromacs -o out --overwrite"
    return Case(
        f"{len(atoms):,} atoms", partial(exports.write_inputs, model("oplsaa"), atoms, "gromacs", "out"), command
    )


def neural(name: str, counts: tuple[int, int, int]) -> Case:
    """At its default size in float32, on water. Upstream has the same weights, and its neighbour list made before."""
    atoms, elements = on_grid("O", counts, 3.1), ["H", "C", "N", "O"]
    network = xnn_ml.LatentEwald(xnn_ml.CACE(elements)) if name == "LatentEwald" else getattr(xnn_ml, name)(elements)
    network.float().save("model.safetensors")

    def upstream() -> float:
        weights = {key: value.numpy() for key, value in network.to_upstream().items()}
        request = Path("request")
        request.write_bytes(pickle.dumps(((network.name, network.upstream_hyper(), weights), {"": ([atoms], False)})))
        python = Path(os.environ["FFENGINE_PEERS"], UPSTREAM[name], "bin", "python")
        worker = Path(__file__).with_name("neural_worker.py")
        subprocess.run([python, worker, "theirs", request], check=True, capture_output=True)
        return pickle.loads(request.with_suffix(".theirs").read_bytes())[""]["seconds"]

    python, command = partial(network.evaluate, atoms), f"energy model.safetensors {_written(atoms)}"
    peer = cache(upstream) if name in UPSTREAM else None
    return Case(f"{len(atoms):,} atoms", python, command, _force_calls(network, atoms), peer, CODES.get(name, ""))


def crystals(count: int) -> Case:
    """The same ten crystals, repeated."""
    frames = ase.io.read(DATA / "crystals/mp_band_gap.extxyz.gz", ":10") * (count // 10)
    network = xnn_ml.Crystalformer(sorted({symbol for atoms in frames for symbol in atoms.symbols})).float()
    network.save("model.safetensors")
    return Case(
        f"{count:,} crystals", partial(network.evaluate, frames), f"predict model.safetensors {_written(frames)}"
    )


_NETWORKS = ["MACE", "NequIP", "Allegro", "ANI", "BAMBOO", "CACE", "LatentEwald", "PhysNet", "SchNet"]

# name: (what it is called in the table, how a case is made, a small, a usual and a tenfold size)
FEATURES: dict[str, tuple[str, Callable[[Any], Case], tuple[Any, Any, Any]]] = {
    "parse": ("Read a `.frc` file", parse, (100, 3000, 30_000)),
    "type": ("Type", type_molecules, (1, 100, 1000)),
    "metal": ("Evaluate ReaxFF, gold", evaluate_metal, ((3, 3, 3), (5, 5, 5), (10, 25, 5))),
    "molecules": ("Evaluate OPLS, unlike molecules", evaluate_molecules, (3, 30, 300)),
    "fit": (f"Fit ReaxFF, {FIT_STEPS} steps", fit, (20, 90, 900)),
    "relax": (f"Relax ZnO slab, {STEPS} steps", relax_slab, ((3, 2), (6, 3), (15, 12))),
    "gas": (f"MD of a gas, ReaxFF, {STEPS} steps", md_gas, (2, (4, 4, 8), (8, 10, 16))),
    "liquid": (f"MD of methanol, OPLS, {STEPS} steps", md_liquid, (1, (2, 2, 1), (4, 5, 2))),
    "export": ("Export to GROMACS", export, (1, (2, 2, 1), (4, 5, 2))),
    **{name.lower(): (name, partial(neural, name), (2, (3, 3, 4), (6, 6, 10))) for name in _NETWORKS},
    "crystalformer": ("Crystalformer", crystals, (10, 30, 300)),
}
