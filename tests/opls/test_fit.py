"""Fitting OPLS, and the libraries that it exports."""

import copy

import numpy as np
import pytest
from ase.calculators.singlepoint import SinglePointCalculator
from numpy.testing import assert_allclose

import ffengine
from ffengine import FFEngineError
from ffengine.opls import OPLS
from ffengine.opls.extension import save_overlay
from ffengine.parsers.diff import compare_libraries
from tests.opls.samples import CAFFEINE, KCAL, PF6, conformer, energy, model, scans, seamm_types
from tests.parsers.samples import seamm_forcefield


def labelled(teacher, frames, *labels):
    for atoms in frames:
        out = teacher.evaluate(atoms)
        results = {name: out[name].numpy()[0 if name == "energy" else ...] for name in labels}
        atoms.calc = SinglePointCalculator(atoms, **results)
    return frames


def changed_rows(before, after):
    return {(d.table, d.key) for d in compare_libraries(before.export_library(), after.export_library())}


def butane_scan():
    frames = [conformer("CCCC", noise=0) for _ in range(18)]
    for step, atoms in enumerate(frames):
        atoms.set_dihedral(0, 1, 2, 3, 20 * step, indices=[3, 9, 10, 11, 12, 13])
    return frames


def test_a_scan_recovers_its_torsion_and_leaves_the_rest():
    teacher = copy.deepcopy(model())
    teacher.tables["torsion_opls"][teacher.loaded["torsion_opls"].keys.index(("opls_18",) * 4), :2] += 0.03
    frames = labelled(teacher, butane_scan(), "energy")
    result = ffengine.fit(model(), frames, progress=False)
    assert np.std(energy(result.model, frames) - energy(teacher, frames)) < 1e-5
    assert len(result.history) <= 3
    rows = changed_rows(model(), result.model)
    assert {(table, key[1:3]) for table, key in rows} == {("torsion_opls", ("opls_18", "opls_18"))}


@pytest.fixture(scope="module")
def fitted_scan():
    scan = next(s for s in scans() if len(s) == 24 and model().typer(s[0]).status == "estimated")
    return scan, ffengine.fit(model(), scan, progress=False).model


def test_dft_scans_fit_together_and_touch_only_their_bond():
    chosen = [scan for scan in scans() if len(scan) == 24]
    fitted = ffengine.fit(model(), [atoms for scan in chosen for atoms in scan], progress=False).model
    errors = [np.std(energy(fitted, scan) - [atoms.get_potential_energy() for atoms in scan]) for scan in chosen]
    assert np.median(errors) / KCAL < 0.3
    for scan in chosen[:5]:
        before, after = (each.evaluate(scan[3])["terms"] for each in (model(), fitted))
        assert [name for name in before if abs(before[name] - after[name]) > 1e-9] == ["torsion"]


@pytest.mark.parametrize("form", ["frc", "json", "overlay"])
def test_exports_reproduce_the_fit_and_stay_estimated(fitted_scan, form, tmp_path):
    (scan, fitted), path = fitted_scan, tmp_path / "fitted"
    if form == "overlay":
        save_overlay(fitted.export_library(), path, model().library)
        assert path.stat().st_size < 60_000
    else:
        getattr(fitted.export_library(), f"save_{form}")(path)
    loaded = ffengine.load(path)
    frames = [*scan, conformer(CAFFEINE), conformer(PF6)]
    assert_allclose(energy(loaded, frames), energy(fitted, frames), rtol=0, atol=1e-10)
    assert (loaded.typer(scan[0]).status, len(loaded.typer(scan[0]).gaps)) == (
        "estimated",
        len(model().typer(scan[0]).gaps),
    )


@pytest.mark.parametrize("overlay", [False, True])
def test_seamm_types_the_export_and_finds_the_fitted_numbers(fitted_scan, overlay, tmp_path):
    scan, fitted = fitted_scan
    save_overlay(
        fitted.export_library(), tmp_path / "f.frc", model().library
    ) if overlay else fitted.export_library().save_frc(tmp_path / "f.frc")
    seamm = seamm_forcefield(tmp_path / "f.frc")
    (ours,) = fitted.system(scan[0]).typed.assignments
    types = seamm_types(seamm, ours.molecule)
    assert types == ours.types
    assert_allclose([float(seamm.charges(name)[3]["Q"]) for name in types], ours.charges, atol=1e-12)
    assert_allclose(
        [float(seamm.nonbond_parameters(name)[3]["sigma"]) for name in types], [r.values[0] for r in ours.lennard_jones]
    )
    for family, columns in {
        "bond": ["R0", "K2"],
        "angle": ["Theta0", "K2"],
        "torsion": ["V1", "V2", "V3", "V4"],
    }.items():
        for atoms, row, _ in ours.terms[family]:
            theirs = getattr(seamm, f"{family}_parameters")(*(types[atom] for atom in atoms))[3]
            assert_allclose(
                [float(theirs[c]) * (1 if c[-1] == "0" else KCAL) for c in columns], row.values, rtol=1e-9, atol=1e-12
            )


def test_turning_estimates_into_rows_changes_no_energy():
    species = [CAFFEINE, "CC#CC(=S)N", "OC(=O)Cn1cc[n+](C)c1", "NC(=[NH2+])C1CC1", "OB(O)c1ccccc1", "CCO"]
    frames = [conformer(smiles, noise=0.05) for smiles in species]
    explicit = model().with_molecules(frames)
    assert_allclose(energy(explicit, frames), energy(model(), frames), rtol=0, atol=1e-10)
    rows = [
        term.parameters
        for atoms in frames
        for terms in explicit.typer(atoms).assignments[0].terms.values()
        for term in terms
    ]
    assert not any(row.is_estimate for row in rows)


def test_forces_and_charges_of_several_molecules_conserve_each_total(tmp_path):
    teacher, species = copy.deepcopy(model()), ["CCO", "CC(=O)[O-]", "ClCCl"]
    teacher.tables["quadratic_bond"][:, 0] += 0.01
    for name, change in {"opls_96": -0.04, "opls_97": 0.04}.items():
        teacher.tables["charges"][teacher.loaded["charges"].keys.index((name,))] += change
    frames = [conformer(smiles, 0.05, seed) for smiles in species for seed in range(8)]
    result = ffengine.fit(
        model(), labelled(teacher, frames, "energy", "forces", "charges"), progress=False, max_steps=10
    )
    result.model.export_library().save_frc(tmp_path / "fitted.frc")
    loaded = OPLS(tmp_path / "fitted.frc")
    assert_allclose(loaded.evaluate(frames)["forces"], teacher.evaluate(frames)["forces"], atol=5e-3)
    assert loaded.typer("CCO").charges[2] == pytest.approx(-0.723, abs=2e-3)
    assert [loaded.typer(smiles).status for smiles in species] == ["exact", "exact", "estimated"]
    for smiles, total in zip(species, (0, -1, 0), strict=True):
        assert sum(
            loaded.typer.lookup.find("charge", (t,)).values[0] for t in loaded.typer(smiles).types
        ) == pytest.approx(total, abs=1e-12)
    assert not {table for table, _ in changed_rows(model(), loaded)} & {"nonbond(12-6)"}


def test_force_constants_stay_positive_when_the_data_asks_otherwise():
    teacher = copy.deepcopy(model())
    for table in ("quadratic_bond", "quadratic_angle"):
        teacher.tables[table][:, 1] *= -1
    data = labelled(teacher, [conformer("CO", 0.05, seed) for seed in range(4)], "energy", "forces")
    with pytest.warns(ffengine.FFEngineWarning, match="point against"):
        fitted = ffengine.fit(model(), data, progress=False, max_steps=4, prior=0).model
    for table in ("quadratic_bond", "quadratic_angle"):
        start, end = model().tables[table][:, 1], fitted.tables[table][:, 1]
        assert (end < start).any()
        assert (end[start > 0] > 0).all()


def test_bad_scans_and_bases_are_named(tmp_path):
    frames = labelled(model(), butane_scan(), "energy")
    frames[0].info["dihedral_indices"] = [1, 0, 3, 2]
    with pytest.raises(FFEngineError, match="atoms 0 and 3 are not bonded"):
        ffengine.fit(model(), frames, progress=False)
    with pytest.raises(FFEngineError, match="does not build on"):
        save_overlay(model().library, tmp_path / "small.frc", model("oplsaa-spce").library)
