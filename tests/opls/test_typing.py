"""Types, charges and estimates."""

import numpy as np
import pytest
from rdkit import Chem, RDConfig

from ffengine import FFEngineError, read_library
from ffengine.opls import Typer, molecules
from tests.opls.samples import CAFFEINE, IBUPROFEN, PF6, TFSI, records, seamm_typer, typer
from tests.support import shared


def described(typed):
    """Every number of a molecule, keyed by the input's atoms."""
    ((assignment, (index,)),) = typed.groups
    terms = {}
    for family, found in assignment.terms.items():
        for atoms, row, weight in found:
            named = tuple(index[list(atoms)])
            key = (family, named[1:3] if family == "improper" else min(named, named[::-1]))
            terms[key] = (*row.values, weight)
    return typed.types, typed.charges, terms


def test_seamms_file_gives_seamms_types():
    expected = records("seamm_oplsaa") + records("seamm_clp")
    assert len(expected) == 161
    assert [r["smiles"] for r in expected if seamm_typer()(r["mapped_smiles"]).types != r["types"]] == []
    assert all(seamm_typer()(r["smiles"]).types == r["types"] for r in expected if "[H]" not in r["smiles"])


def test_charges_of_the_foyer_molecules():
    charged = [r for r in records("foyer_oplsaa") if r["charges"]]
    agree = [np.abs(typer()(r["mapped_smiles"]).charges - r["charges"]).max() <= 1e-3 for r in charged]
    assert np.mean(agree) >= 0.85


def test_our_templates_are_exact_where_seamms_are_and_mostly_the_same():
    pairs = [(typer()(r["mapped_smiles"]), seamm_typer()(r["mapped_smiles"])) for r in records("seamm_oplsaa")]
    assert np.mean([ours.types == theirs.types for ours, theirs in pairs]) > 0.75
    assert sum(ours.status == "exact" for ours, _ in pairs) >= sum(theirs.status == "exact" for _, theirs in pairs)


def test_drug_like_molecules_are_complete_with_their_formal_charge():
    with open(f"{RDConfig.RDDataDir}/NCI/first_5K.smi") as lines:  # noqa: PTH123
        chosen = [line.split()[0] for line in lines][3::20]
    mols = filter(None, map(Chem.MolFromSmiles, chosen))
    organic = [m for m in mols if {a.GetAtomicNum() for a in m.GetAtoms()} <= {1, 6, 7, 8, 9, 15, 16, 17, 35, 53}]
    results = [(mol, typer().attempt(mol)) for mol in organic]
    complete = [(mol, typed) for mol, typed in results if typed.status != "failed"]
    assert len(complete) >= 0.97 * len(results) > 200
    for mol, typed in complete:
        assert typed.charges.sum() == pytest.approx(Chem.GetFormalCharge(mol), abs=1e-9)
        assert np.abs(typed.charges).max() < 2.1


@pytest.mark.parametrize("smiles", [CAFFEINE, IBUPROFEN, TFSI, "NC(=[NH2+])c1ccc(cc1)[N+](=O)[O-]", "CN=C(C)SC#N"])
def test_nothing_depends_on_atom_order(smiles):
    mol = Chem.AddHs(Chem.MolFromSmiles(smiles))
    types, charges, terms = described(typer()(mol))
    for seed in range(3):
        order = np.random.default_rng(seed).permutation(mol.GetNumAtoms())
        other_types, other_charges, other_terms = described(typer()(Chem.RenumberAtoms(mol, order.tolist())))
        assert other_types == [types[atom] for atom in order]
        np.testing.assert_allclose(other_charges, charges[order], atol=1e-12)
        for (family, atoms), values in other_terms.items():
            named = tuple(order[list(atoms)])
            assert terms[family, named if family == "improper" else min(named, named[::-1])] == values


def test_input_order_is_map_numbers_or_else_hydrogens_last():
    assert typer()("[H:1][O:3][C:2]([H:4])([H:5])[H:6]").types[:3] == ["opls_97", "opls_99", "opls_96"]
    assert typer()("[H]OC").types == typer()("OC").types == ["opls_96", "opls_99", "opls_97", *["opls_98"] * 3]


def test_spellings_of_one_molecule_agree():
    for one, other in [("CS(C)=O", "C[S+](C)[O-]"), ("CN(=O)=O", "C[N+](=O)[O-]"), ("C1=CC=CC=C1", "c1ccccc1")]:
        assert typer()(one).assignments == typer()(other).assignments


@pytest.mark.parametrize("smiles", ["ClCCl", "ClC(Cl)Cl", "COC(=O)OC", "C#C"])
def test_charges_that_miss_the_formal_charge_are_repaired_and_reported(smiles):
    for typed in (typer()(smiles), seamm_typer()(smiles)):
        assert typed.status == "estimated"
        assert any(gap.startswith("charges") for gap in typed.gaps)
        assert typed.charges.sum() == pytest.approx(0, abs=1e-12)


def test_a_repair_stays_local():
    for each in (typer(), seamm_typer()):
        charges = each("CCCCCC(Cl)Cl").charges
        np.testing.assert_allclose(charges[:5], [-0.18, -0.12, -0.12, -0.12, -0.12], atol=1e-12)
    phenol = typer()("Oc1ccccc1CCCCN=C=S").charges
    np.testing.assert_allclose(phenol[:4], [-0.585, 0.15, -0.115, -0.115], atol=1e-12)


@pytest.mark.parametrize("smiles", ["CS(C)=O", "CN(C)C=O", "NCC(=O)O", IBUPROFEN, CAFFEINE])
def test_what_a_library_lacks_is_estimated_or_listed_in_one_message(smiles):
    typed = seamm_typer()(smiles)
    assert typed.status == "estimated"
    assert all(row.values[1] > 0 for f in ("bond", "angle") for _, row, _ in typed.assignments[0].terms[f])
    strict = Typer.__new__(Typer)
    vars(strict).update(vars(seamm_typer()), strict=True)
    with pytest.raises(FFEngineError, match="Add templates and rows") as refusal:
        strict(smiles)
    assert all(gap.partition(":")[0] in str(refusal.value) for gap in typed.gaps)


def test_gaps_name_the_surroundings_and_the_source():
    gaps = "\n".join(typer()("CC(=S)N").gaps)
    assert "type of S bonded to =C (atom 2): nearest type opls_144" in gaps
    assert "oplsaa.frc, line" in gaps
    assert "MMFF94 bond increments" in gaps


def test_estimated_geometry_follows_the_bond_order():
    """Gas-phase lengths: C=S 1.65 Å in thioacetamide, N=N 1.25 Å in azomethane."""
    for smiles, elements, length in [("CC(N)=S", {"C", "S"}, 1.65), ("CN=NC", {"N"}, 1.25)]:
        (assignment,) = typer()(smiles).assignments
        symbols = assignment.molecule.symbols
        (row,) = (row for atoms, row, _ in assignment.terms["bond"] if {symbols[a] for a in atoms} == elements)
        assert row.values[0] == pytest.approx(length, abs=0.06)


def test_a_type_of_another_element_is_never_accepted():
    assert seamm_typer()("CC(C)I").types[3] == typer()("CC(C)I").types[3] == "opls_838"
    assert (seamm_typer()("CC(C)I").status, typer()("CC(C)I").status) == ("estimated", "exact")


def test_three_membered_rings_have_no_torsion_onto_itself():
    torsions = typer()("C1CC1").assignments[0].terms["torsion"]
    assert len(torsions) == 3 * (3 * 3 - 1)
    assert all(len(set(term.atoms)) == 4 for term in torsions)


def test_octahedral_centres_get_their_formula_or_a_refusal():
    assert {row.kind for _, row, _ in typer()(PF6).assignments[0].terms["angle"]} == {"tabulated_angle"}
    with pytest.raises(FFEngineError, match=r"angle .* cannot be estimated"):
        typer()("FS(F)(F)(F)(F)F")


@pytest.mark.parametrize(
    ("smiles", "message"),
    [
        ("C[Se]C", "type of Se bonded to C, C .* cannot be estimated"),
        ("C[CH2]", "radical"),
        ("[Fe+2]", "Fe.. without bonds"),
        ("C1CC", "not valid SMILES"),
        ("C(C)(C)(C)(C)C", "not chemically valid"),
        ("", "no SMILES"),
        ("[CH3:1][OH:1]", "map number 1 is used 2 times"),
        ("C" * 10_001, "the limit for typing"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(smiles, message):
    with pytest.raises(FFEngineError, match=message):
        typer()(smiles)


def test_thousands_of_molecules_and_matches_keep_their_order():
    typed = typer()(".".join(["O", "[Na+]", "CO", "[Cl-]"] * 600))
    assert len(typed.assignments) == 4
    assert typed.types[:3000] == ["opls_76", "opls_349", "opls_99", "opls_96", "opls_344"] * 600
    chain = typer()("C" * 700)
    assert (chain.status, chain.types.count("opls_85")) == ("exact", 1402)


def test_screening_loses_no_match():
    for smiles in (CAFFEINE, IBUPROFEN, "c1ccc2ncccc2c1C[N+](C)(C)C", "OCC(O)COP(=O)([O-])OC"):
        (molecule,) = molecules.mixture_from_smiles(smiles).groups
        for each in (typer(), seamm_typer()):
            everything = [
                smarts for entry in each.library.entries("templates").values() for smarts in entry.values["smarts"]
            ]
            plain = [smarts for smarts in everything if molecule.mol.HasSubstructMatch(Chem.MolFromSmarts(smarts))]
            assert [pattern.smarts for pattern, _ in each.templates.matches(molecule)] == plain


def test_fragment_charges_beat_type_charges():
    for each in (typer(), seamm_typer()):
        typed = each("O=C1O[B-](F)(F)OC1=O")
        assert (typed.status, typed.charges[3]) == ("exact", pytest.approx(0.943418))


def test_bond_increments():
    typed = Typer(shared("data/frc/nacl_water.frc"))("O.[Na+].[Cl-]")
    assert typed.status == "exact"
    np.testing.assert_allclose(typed.charges, [-0.8476, 1, -1, 0.4238, 0.4238])


@pytest.mark.parametrize(
    ("name", "form"), [("pcff2018", "PCFF"), ("dreiding", "DREIDING"), ("lithium_battery", "bucking")]
)
def test_other_forms_are_refused_by_name(name, form):
    with pytest.raises(FFEngineError, match=form):
        Typer(shared(f"data/frc/{name}.frc"))


def test_a_users_file_adds_rows_as_the_manual_shows(tmp_path, pytestconfig):
    manual = (pytestconfig.rootpath / "docs/typing.md").read_text("utf-8")
    (tmp_path / "mine.frc").write_text(manual.split("```frc\n")[1].split("```")[0])
    typer().library.save_frc(tmp_path / "oplsaa.frc")
    assert typer()("ClCCl").status == "estimated"
    typed = Typer(read_library(tmp_path / "mine.frc"), strict=True)("ClCCl")
    assert (typed.types[0], typed.charges[0]) == ("gem_Cl", pytest.approx(-0.1))
