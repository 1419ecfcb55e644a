"""Output of DFT programs, in their layouts, with one water molecule whose results are known."""

import numpy as np
import pytest
from ase import units
from numpy.testing import assert_allclose

from ffengine import FFEngineError, read_dataset
from tests.fitting.samples import TINY, fit

POSITIONS = np.array([[2.0, 2.0, 2.119], [2.0, 2.763, 1.523], [2.0, 1.237, 1.523]])
FORCES = np.array([[0.1, -0.2, 0.3], [0.4, 0.5, -0.6], [-0.5, -0.3, 0.3]])
ENERGY, SIDE, TENSION = -470.25, 6.0, np.array([0.01, 0.02, 0.03])  # eV, Å, eV/Å³
HARTREE, ATOMIC_FORCES, KBAR = ENERGY / units.Ha, FORCES * units.Bohr / units.Ha, -TENSION / units.GPa * 10
CELL = SIDE * np.eye(3)


def rows(layout, *tables):
    """``layout`` takes n, the symbol, z, and the rows of the tables as a and b."""
    texts = [["".join(f"{x:16.9f}" for x in row) for row in table] for table in tables]
    lines = zip((1, 2, 3), "OHH", (8, 1, 1), texts[0], texts[-1], strict=True)
    return "\n".join(layout.format(n=n, s=s, z=z, a=a, b=b) for n, s, z, a, b in lines)


OUTCAR = f""" vasp.6.3.0
 POTCAR:    PAW_PBE O 08Apr2002
 POTCAR:    PAW_PBE H 15Jun2001
 POTCAR:    PAW_PBE O 08Apr2002
 POTCAR:    PAW_PBE H 15Jun2001
   ions per type =               1   2
--------------------------------------- Iteration      1(   1)  ---------------------------------------
  in kB {KBAR[0]:.5f} {KBAR[1]:.5f} {KBAR[2]:.5f} 0.0 0.0 0.0
      direct lattice vectors                 reciprocal lattice vectors
{rows("{a} {b}", CELL, np.eye(3) / SIDE)}

 POSITION                                       TOTAL-FORCE (eV/Angst)
 -----------------------------------------------------------------------------------
{rows("{a} {b}", POSITIONS, FORCES)}
 -----------------------------------------------------------------------------------

  FREE ENERGIE OF THE ION-ELECTRON SYSTEM (eV)
  ---------------------------------------------------
  free  energy   TOTEN  =      {ENERGY:.8f} eV

  energy  without entropy=     {ENERGY:.8f}  energy(sigma->0) =     {ENERGY:.8f}
"""
ESPRESSO = f"""     Program PWSCF v.7.2 starts on  1Jan2024 at 12: 0: 0
     lattice parameter (alat)  =      {SIDE / units.Bohr:.7f}  a.u.
     number of atoms/cell      =            3
     number of atomic types    =            2
     celldm(1)=  {SIDE / units.Bohr:.7f}  celldm(2)=   0.000000  celldm(3)=   0.000000

     crystal axes: (cart. coord. in units of alat)
{rows("               a({n}) = ({a} )", np.eye(3))}

     site n.     atom                  positions (alat units)
{rows("         {n}           {s}   tau(   {n}) = ({a}  )", POSITIONS / SIDE)}

!    total energy              =     {2 * HARTREE:.8f} Ry

     Forces acting on atoms (cartesian axes, Ry/au):

{rows("     atom    {n} type  1   force = {a}", 2 * ATOMIC_FORCES)}

          total   stress  (Ry/bohr**3)                   (kbar)     P=     {KBAR.mean():.2f}
{rows("{a} {b}", np.diag(-TENSION * units.Bohr**3 / units.Ry), np.diag(KBAR))}
"""
RULE = " " + "-" * 69
ORIENTATION = f"""orientation:
{RULE}
 Center     Atomic      Atomic             Coordinates (Angstroms)
 Number     Number       Type             X           Y           Z
{RULE}
{{}}
{RULE}"""
INPUT = " Input " + ORIENTATION.format(rows("      {n}          {z}           0 {a}", POSITIONS))
STANDARD = " Standard " + ORIENTATION.format(rows("      {n}          {z}           0 {a}", POSITIONS[:, [1, 2, 0]]))
GAUSSIAN = f""" Entering Gaussian System, Link 0=g16
 Charge =  1 Multiplicity = 2
{INPUT}
{STANDARD}
 SCF Done:  E(UPBE-PBE) =  {HARTREE:.9f}     A.U. after    9 cycles
 Dipole moment (field-independent basis, Debye):
    X=              0.0000    Y=             -2.1000    Z=              0.0000  Tot=              2.1000
{RULE}
 Center     Atomic                   Forces (Hartrees/Bohr)
 Number     Number              X              Y              Z
{RULE}
{rows("      {n}        {z} {a}", ATOMIC_FORCES)}
{RULE}
"""
ORCA = f"""
                                 * O   R   C   A *
CARTESIAN COORDINATES (ANGSTROEM)
---------------------------------
{rows("  {s} {a}", POSITIONS)}

Number of atoms                             ...      3
 Total Charge           Charge          ....    1
Sum of atomic charges:    1.0000000
FINAL SINGLE POINT ENERGY       {HARTREE:.12f}
CARTESIAN GRADIENT
------------------

{rows("   {n}   {s}   : {a}", -ATOMIC_FORCES)}

Total Dipole Moment    :      0.00000       0.00000      -0.80000
                             ****ORCA TERMINATED NORMALLY****
"""
STEP = f"       3\n i =        7, time =        3.500, E =      {HARTREE:.10f}\n"
CP2K = {
    "md-pos-1.xyz": STEP + rows("  {s} {a}", POSITIONS) + "\n",
    "md-frc-1.xyz": STEP + rows("  {s} {a}", ATOMIC_FORCES) + "\n",
    "md-1.cell": f"#   Step   Time [fs]   Ax [Angstrom]\n  7  3.500 {' '.join(map(str, CELL.flat))} 216.0\n",
    "md-1.stress": f"#   Step   Time [fs]   xx [bar]\n  7  3.500 {' '.join(map(str, 1e3 * np.diag(KBAR).ravel()))}\n",
}
RESTART = "&DFT\n CHARGE  1\n&END DFT\n&CELL\n A 6 0 0\n B 0 6 0\n C 0 0 6\n PERIODIC NONE\n&END CELL\n"
PROGRAMS = {  # the files, the first of which is read; whether the cell is periodic; the net charge
    "vasp": ({"OUTCAR": OUTCAR}, True, 0),
    "espresso": ({"scf.out": ESPRESSO}, True, 0),
    "gaussian": ({"water.log": GAUSSIAN}, False, 1),
    "gaussian.out": ({"water.out": GAUSSIAN}, False, 1),
    "orca": ({"water.out": ORCA}, False, 1),
    "cp2k": (CP2K, True, 0),
    "cp2k molecule": ({name: CP2K[name] for name in list(CP2K)[:2]} | {"md-1.restart": RESTART}, False, 1),
}


def written(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder / next(iter(files))


@pytest.mark.parametrize("program", PROGRAMS)
def test_output_goes_straight_into_a_fit(tmp_path, program):
    files, periodic, charge = PROGRAMS[program]
    (frame,) = read_dataset(path := written(tmp_path, files))
    assert_allclose(frame.atoms.positions, POSITIONS, atol=1e-5)
    assert_allclose(frame.labels["energy"], ENERGY, atol=1e-3)
    assert_allclose(frame.labels["forces"], FORCES, atol=1e-5)
    assert (frame.atoms.pbc.all(), frame.atoms.info.get("total_charge", 0)) == (periodic, charge)
    if periodic:
        assert_allclose(frame.atoms.cell, CELL, atol=1e-5)
        assert_allclose(frame.labels["stress"], [[*TENSION, 0, 0, 0]], atol=1e-6)
    metrics = fit("CHO_cho_2008", path, max_steps=1, free=[{"table": "bonds"}]).metrics
    assert metrics["after"]["training"]["loss"] < metrics["before"]["training"]["loss"]


def test_a_dipole_in_gaussians_other_orientation_is_left_out(tmp_path):
    assert "dipole" not in read_dataset(written(tmp_path, {"a.log": GAUSSIAN}))[0].labels
    assert "dipole" in read_dataset(written(tmp_path, {"a.log": GAUSSIAN.replace(STANDARD, "")}))[0].labels


def test_a_model_without_charges_ignores_a_dipole_unless_it_has_a_weight(tmp_path):
    path = written(tmp_path, {"water.out": ORCA.replace("....    1", "....    0")})
    assert "dipole are left out" in fit("ani", path, max_steps=0, neural=TINY).remarks[0]
    with pytest.raises(FFEngineError, match="predicts no charges"):
        fit("ani", path, max_steps=0, neural=TINY, weights={"dipole": 1})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.log": GAUSSIAN.replace(INPUT, "")}, "NoSymm"),
        ({"a.log": GAUSSIAN + GAUSSIAN.replace("Charge =  1", "Charge =  0")}, "different total charges"),
        ({"md-frc-1.xyz": CP2K["md-frc-1.xyz"]}, "Give its positions"),
        ({"md-pos-1.xyz": CP2K["md-pos-1.xyz"]}, "holds no cell"),
        (CP2K | {"md-1.cell": CP2K["md-1.cell"].replace(" 7 ", " 8 ")}, "no step 7"),
        (PROGRAMS["cp2k molecule"][0] | {"md-1.restart": " ENSEMBLE NPT_F\n" + RESTART}, "the cell changes"),
        (PROGRAMS["cp2k molecule"][0] | {"md-1.restart": RESTART[:45]}, "expected a &CELL"),
    ],
)
def test_output_that_cannot_be_trusted_is_refused(tmp_path, files, message):
    with pytest.raises(FFEngineError, match=message):
        read_dataset(written(tmp_path, files))
