"""Write the shipped OPLS files from the published numbers.

Usage: python libraries/oplsaa/build.py SEAMM_OPLSAA_FRC [OUTPUT_FOLDER]

Only the numbers of Jorgensen's tables are taken from SEAMM's file. docs/libraries.md lists the corrections.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ase.data import atomic_masses, atomic_numbers
from template_writer import Templates, portable
from templates import ionic_liquids, long_hydrocarbons, organic

from ffengine.libraries import catalogue
from ffengine.parsers import Library, read_library
from ffengine.parsers.files import write_atomically
from ffengine.parsers.frc_writer import framed, frc_text, new_table
from ffengine.parsers.model import Row, Section, Text, reference_section
from ffengine.parsers.schema import LAYOUTS

VERSION = "2027.01.02"
LJ = "nonbond(12-6)"
VIRTUAL_SITES = {f"opls_{n}" for n in (57, 65, 66, 67, *range(70, 76), *range(371, 376))}  # models that need them
SEAMM_ADDITIONS = "4"  # the reference of the carbonate rows that SEAMM took from LigParGen
REFERENCES = {
    "1": "OPLS-AA: Jorgensen, Maxwell and Tirado-Rives, J. Am. Chem. Soc. 118, 11225 (1996), and later additions.\n"
    "The values and type numbers are those of Tinker's table, as given in SEAMM's oplsaa.frc (Paul Saxe, MolSSI).",
    "2": "CL&P: Canongia Lopes, Deschamps and Padua, J. Phys. Chem. B 108, 2038 and 16893 (2004); Shimizu et al.,\n"
    "J. Phys. Chem. B 114, 3592 (2010). The values are those of the authors' il.ff of 2017-12-06, with its force\n"
    "constants halved, as that file writes k/2 (x - x0)^2.",
    "3": "TFSI: Gouveia et al., Phys. Chem. Chem. Phys. 19, 29617 (2017), as given in SEAMM's oplsaa.frc.",
    "4": "Carbonate terms from LigParGen (Dodda et al., Nucleic Acids Res. 45, W331, 2017), as given in SEAMM's file.",
    "5": "Oxalatoborates, as given in SEAMM's oplsaa.frc, with the bond and angle force constants halved.",
    "6": "Dialkyl sulfides: the later OPLS-AA values that GROMACS distributes as opls_202 and opls_209 to opls_212.",
}

# Tables are lines of: reference, key, values. Energies are in kJ/mol.
SULFIDES = """
6 opls_144b S 2 opls_26 -0.335 3.6 1.48532
6 opls_151b C 4 opls_18 -0.0125 3.5 0.276144
6 opls_152b C 4 opls_18 0.0475 3.5 0.276144
6 opls_153b C 4 opls_18 0.1075 3.5 0.276144
6 opls_154b C 4 opls_18 0.1675 3.5 0.276144
"""  # type, element, connections, class, charge, sigma, epsilon
IONIC_TYPES = """
2 P P 6 P 1.34 3.74 0.8368 | 2 FP F 1 FP -0.39 3.12 0.2552 | 2 B B 4 B 0.96 3.58 0.3975 | 2 FB F 1 FB -0.49 3.12 0.2552
2 Nbt N 2 Nbt -0.66 3.25 0.71128 | 2 Sbt S 4 Sbt 1.02 3.55 1.046 | 3 Obt O 1 Obt -0.53 3.15 0.83736
2 Otf O 1 Obt -0.63 2.96 0.87864 | 2 Cbt C 4 Cbt 0.35 3.5 0.27614 | 3 Fbt F 1 Fbt -0.16 3.118 0.2554
2 Fsi F 1 Fsi -0.13 2.95 0.22175
2 NA N 3 NA 0.15 3.25 0.71128 | 2 CR C 3 CR -0.11 3.55 0.29288 | 2 CW C 3 CW -0.13 3.55 0.29288
2 HA H 1 HA 0.21 2.42 0.12552 | 2 C1 C 4 opls_18 -0.17 3.5 0.27614 | 2 H1 H 1 opls_85 0.13 2.5 0.12552
2 C2 C 4 opls_18 0.01 3.5 0.27614 | 2 CE C 4 opls_18 -0.05 3.5 0.27614
5 Fbob F 1 Fbob -0.458552 3.12 0.2552 | 5 Obob O 2 Obob -0.497707 3.0 0.71128
5 Cbob C 3 Cbob 0.605242 3.75 0.43932 | 5 O2bob O 1 O2bob -0.553943 2.96 0.87864
"""
IONIC_BONDS = """
2 B FB 1.394 3235 | 2 P FP 1.606 3100 | 2 Sbt Nbt 1.57 3137 | 2 Sbt Obt 1.437 5331 | 2 Sbt Cbt 1.818 1950
2 Sbt Fsi 1.575 1879 | 2 Cbt Fbt 1.323 3698
2 CR NA 1.315 3992 | 2 CW NA 1.378 3574 | 2 CW CW 1.341 4352 | 2 NA opls_18 1.466 2820 | 2 CR HA 1.08 2845
2 CW HA 1.08 2845
5 B Fbob 1.382 3235 | 5 B Obob 1.5067 2677.76 | 5 Cbob Cbob 1.5542 3924.592 | 5 Cbob Obob 1.3227 2677.76
5 Cbob O2bob 1.214 5489
"""  # k of k/2 (x - x0)^2
IONIC_ANGLES = """
2 FB B FB 109.5 669.5 | 2 Sbt Nbt Sbt 125.6 671 | 2 Cbt Sbt Nbt 103.5 764 | 2 Cbt Sbt Obt 102.6 870
2 Obt Sbt Obt 118.5 969 | 2 Nbt Sbt Obt 113.6 789 | 2 Nbt Sbt Fsi 103 902 | 2 Obt Sbt Fsi 104.1 1077
2 Fbt Cbt Sbt 111.7 694 | 3 Fbt Cbt Fbt 109.1 644
2 CW NA CR 108 585.8 | 2 CW NA opls_18 125.6 585.8 | 2 CR NA opls_18 126.4 585.8 | 2 NA CR HA 125.1 292.9
2 NA CR NA 109.8 585.8 | 2 NA CW CW 107.1 585.8 | 2 NA CW HA 122 292.9 | 2 CW CW HA 130.9 292.9
2 NA opls_18 opls_18 112.7 488.3 | 2 NA opls_18 opls_85 110.7 313.8
5 Fbob B Fbob 111.82 669.5 | 5 Fbob B Obob 110.3 669.5 | 5 Obob B Obob 103.51 774.88 | 5 B Obob Cbob 110.35 502.08
5 Obob Cbob Cbob 107.89 585.76 | 5 O2bob Cbob Cbob 125.5 527.18 | 5 Obob Cbob O2bob 126.6 585.76
"""
IONIC_TORSIONS = """
2 Cbt Sbt Nbt Sbt 32.773 -10.42 -3.195 0 | 2 Fbt Cbt Sbt Nbt 0 0 1.322 0 | 2 Sbt Nbt Sbt Obt 0 0 -0.015 0
2 Fbt Cbt Sbt Obt 0 0 1.451 0 | 2 Fsi Sbt Nbt Sbt 13.4514 -12.3373 -8.4874 -2.8654
2 * NA CR * 0 19.46 0 0 | 2 * CW CW * 0 44.98 0 0 | 2 * NA CW * 0 12.552 0 0
2 CW NA opls_18 opls_85 0 0 0.519 0 | 2 CR NA opls_18 opls_85 0 0 0 0 | 2 CR NA opls_18 opls_18 -5.2691 0 0 0
2 CW NA opls_18 opls_18 -7.1535 6.1064 0.7939 0 | 2 NA opls_18 opls_18 opls_18 -7.4797 3.1642 -1.2026 0
2 NA opls_18 opls_18 opls_85 0 0 0.367 0
5 Fbob B Obob Cbob 0 0 3.1798 0 | 5 Obob B Obob Cbob -1.569 -5.68187 0.0167 0 | 5 B Obob Cbob * 0 12.552 0 0
5 * Cbob Cbob * 0 30.334 0 0
"""
IONIC_IMPROPERS = "2 * * NA * 8.37 | 2 * * CW * 9.2 | 2 * * CR * 9.2 | 5 Obob Cbob Cbob O2bob 9.2048"
BORATES = {  # pattern, and for boron, a fluorine and an oxalate's O, C and =O: their charges
    "bis(oxalato)borate": ("[B-]12(OC(=O)C(=O)O1)OC(=O)C(=O)O2", 0.785632, None, (-0.497707, 0.605242, -0.553943)),
    "difluoro(oxalato)borate": ("[B-]1(F)(F)OC(=O)C(=O)O1", 0.943418, -0.458552, (-0.523849, 0.588616, -0.577924)),
}
CLP_IONS = """
1 Li Li 0 Li 1 2.126 0.07648 | 1 Na Na 0 Na 1 3.33 0.0116 | 1 Cl Cl 0 Cl -1 3.65 0.83 | 1 Br Br 0 Br -1 3.97 0.86
"""
LOPLS_TYPES = """
1 lopls_CH3 C 4 opls_18 -0.222 3.5 0.276144 | 1 lopls_HCH3 H 1 opls_85 0.074 2.5 0.12552
1 lopls_CH2 C 4 opls_18 -0.148 3.5 0.276144 | 1 lopls_HCH2 H 1 opls_85 0.074 2.5 0.11
1 lopls_CH C 3 opls_86 -0.16 3.55 0.317984 | 1 lopls_HCH H 1 opls_85 0.16 2.42 0.12552
"""
LOPLS_TORSIONS = """
1 opls_18 opls_18 opls_18 opls_18 2.697394 -0.896807 0.74567 0 | 1 * opls_86 opls_86 * 0 51.2551 0 0
1 opls_18 opls_86 opls_86 opls_18 0 51.2551 0 0 | 1 opls_18 opls_86 opls_86 opls_85 0 51.2551 0 0
1 opls_85 opls_86 opls_86 opls_85 0 51.2551 0 0 | 1 opls_86 opls_86 opls_18 opls_18 -3.368171 1.34679 -0.432111 0
1 opls_86 opls_18 opls_18 opls_18 2.017484 0.562197 0.74369 0
"""
TORSIONS_1996 = """
1 opls_18 opls_18 opls_18 opls_18 1.74 -0.157 0.279 0 | 1 opls_18 opls_18 opls_18 opls_85 0 0 0.366 0
1 opls_85 opls_18 opls_18 opls_85 0 0 0.318 0 | 1 opls_85 opls_18 opls_5 opls_7 0 0 0.45 0
1 opls_18 opls_18 opls_18 opls_5 1.711 -0.5 0.663 0
"""  # kcal/mol
PF6_FORMULA = "@equation E = K/8*(1-cos(n*Theta)) + A/(2*Rb*sin(Theta/2))**12"


def cells(text: str) -> list[list[str]]:
    return [line.split() for line in text.replace("|", "\n").splitlines() if line.strip()]


def table(
    kind: str, label: str, lines: Iterable[list[str]], *, kilojoules: bool = False, halve: bool = False
) -> Section:
    layout, rows = LAYOUTS[kind], []
    for reference, *words in lines:
        key, words = tuple(words[: layout.key_length]), words[layout.key_length :]
        values = [word if column.is_text else float(word) for word, column in zip(words, layout.columns, strict=False)]
        if halve:
            values[1] = float(values[1]) / 2
        rows.append(Row(VERSION, reference, key, tuple(values), " ".join(words[len(values) :])))
    modifiers = ["@type sigma-eps", "@combination geometric"] * (kind == LJ) + [PF6_FORMULA] * (
        kind == "tabulated_angle"
    )
    if kilojoules:
        energies = (column for column in layout.columns if "kcal" in column.file_unit)
        modifiers += [f"@units {column.name} {column.file_unit.replace('kcal', 'kJ')}" for column in energies]
    section = new_table(kind, label, rows)
    return replace(section, body=(*map(Text, modifiers), *section.body))


def type_tables(label: str, text: str, templates: Templates) -> list[Section]:
    rows = cells(text)
    mass = {row[2]: f"{atomic_masses[atomic_numbers[row[2]]]:.3f}" for row in rows}
    described = {row[1]: templates.get(row[1], (f"{row[2]} of an oxalatoborate",))[0] for row in rows}
    return [
        table("atom_types", label, ([r[0], r[1], mass[r[2]], r[2], r[3], described[r[1]]] for r in rows)),
        table("equivalence", label, ([r[0], r[1], r[1], *[r[4]] * 4] for r in rows)),
        table("charges", label, ([r[0], r[1], r[5]] for r in rows)),
        table(LJ, label, ([r[0], r[1], *r[6:]] for r in rows), kilojoules=True),
    ]


def template_section(label: str, templates: Templates) -> Section:
    entries = {
        name: {"smarts": list(map(portable, smarts)), "description": text, "overrides": []}
        for name, (text, smarts) in templates.items()
    }
    return Section("templates", label, tuple(Row(VERSION, "", (name,), (entry,)) for name, entry in entries.items()))


def borate_fragments() -> Section:
    rows = []
    for name, (smarts, boron, fluorine, (bridge, carbon, oxo)) in BORATES.items():
        oxalate = [("Obob", bridge), *[("Cbob", carbon), ("O2bob", oxo)] * 2, ("Obob", bridge)]
        atoms = [("B", boron), *([("Fbob", fluorine)] * 2 if fluorine else oxalate), *oxalate]
        entry = {
            "SMARTS": smarts,
            "atom types": [t for t, _ in atoms],
            "charges": [q for _, q in atoms],
            "reference": 5,
        }
        rows.append(Row(VERSION, "5", (name,), (entry,)))
    return Section("fragments", "CL&P", tuple(rows))


def jorgensen_tables(seamm: Library, templates: Templates) -> list[Section]:
    sections = []
    for kind in (
        "atom_types",
        "equivalence",
        "charges",
        LJ,
        "quadratic_bond",
        "quadratic_angle",
        "torsion_opls",
        "improper_opls",
    ):
        lines = []
        for entry in seamm.entries(kind).values():
            if VIRTUAL_SITES.isdisjoint(entry.key):
                reference = SEAMM_ADDITIONS if entry.row.reference == SEAMM_ADDITIONS else "1"
                lines.append([reference, *entry.key, *map(str, entry.file_values.values())])
                if kind == "atom_types":
                    lines[-1].append(templates.get(entry.key[0], ("No template assigns this type",))[0])
        sections.append(table(kind, "oplsaa", lines))
    return sections


def define(name: str, sections: Iterable[Section], reference: str = "1") -> Section:
    labels: dict[str, list[str]] = {}
    for section in sections:
        labels.setdefault(section.kind, []).append(section.label)
    return new_table("define", name, [Row(VERSION, reference, (kind,), tuple(own)) for kind, own in labels.items()])


def base_sections(seamm: Library) -> list[Section]:
    templates, ionic = organic(), ionic_liquids()
    return [
        table("metadata", "oplsaa", cells("1 ff_form oplsaa The form of the energy | 1 charges point Fixed charges")),
        *jorgensen_tables(seamm, templates),
        *type_tables("sulfides", SULFIDES, templates),
        template_section("oplsaa", templates),
        *type_tables("CL&P", IONIC_TYPES, ionic),
        table("quadratic_bond", "CL&P", cells(IONIC_BONDS), kilojoules=True, halve=True),
        table("quadratic_angle", "CL&P", cells(IONIC_ANGLES), kilojoules=True, halve=True),
        table("tabulated_angle", "CL&P", cells("2 FP P FP E 1165 4 1.606 2000 0.001"), kilojoules=True, halve=True),
        table("torsion_opls", "CL&P", cells(IONIC_TORSIONS), kilojoules=True),
        table("improper_opls", "CL&P", cells(IONIC_IMPROPERS), kilojoules=True),
        template_section("CL&P", ionic),
        borate_fragments(),
    ]


def rigid_water(label: str, oxygen: str, hydrogen: str, length: float, angle: float) -> list[Section]:
    return [
        table("rigid_bond", label, cells(f"1 {oxygen} {hydrogen} {length}")),
        table("rigid_angle", label, cells(f"1 {hydrogen} {oxygen} {hydrogen} {angle}")),
    ]


def variants() -> dict[str, list[Section]]:
    """What each further library adds to the base. Their rows cite reference 1, which is renumbered."""
    tip3p = {"opls_63": ("O of TIP3P water", ["[OX2H2:1]"]), "opls_64": ("H of TIP3P water", ["[#1:1][OX2H2]"])}
    ions = {ion[:-1]: (f"{ion} ion of CL&P", [f"[{ion};X0:1]"]) for ion in ("Li+", "Na+", "Cl-", "Br-")}
    chains = long_hydrocarbons()
    return {
        "clp": [*type_tables("ions", CLP_IONS, ions), template_section("ions", ions)],
        "oplsaa-spce": [
            table("charges", "spce", cells("1 opls_76 -0.8476 | 1 opls_77 0.4238")),
            *rigid_water("spce", "opls_76", "opls_77", 1.0, 109.47),
        ],
        "oplsaa-tip3p": [template_section("tip3p", tip3p), *rigid_water("tip3p", "opls_63", "opls_64", 0.9572, 104.52)],
        "lopls": [
            *type_tables("lopls", LOPLS_TYPES, chains),
            table("torsion_opls", "lopls", cells(LOPLS_TORSIONS), kilojoules=True),
            template_section("lopls", chains),
        ],
        "oplsaa-1996": [table("torsion_opls", "1996", cells(TORSIONS_1996))],
    }


def cite(section: Section, reference: str) -> Section:
    if section.kind == "templates":
        return section
    return replace(
        section, body=tuple(replace(x, reference=reference) if isinstance(x, Row) else x for x in section.body)
    )


def main(seamm_path: Path, folder: Path = Path(__file__).parent) -> None:
    base = base_sections(read_library(seamm_path, define="oplsaa"))
    entries = {entry.name: entry for entry in catalogue()}
    references = [reference_section(number, text) for number, text in REFERENCES.items()]
    Library([define("oplsaa", base), *base, *references], "oplsaa").save_frc(folder / "oplsaa.frc")
    own = str(len(REFERENCES) + 1)
    for name, additions in variants().items():
        entry, additions = entries[name], [cite(section, own) for section in additions]
        credit = reference_section(own, f"{entry.description}.\n{entry.citation}.")
        sections = [
            define(name, [*base, *additions], own),
            Section("end"),
            Section("include", "oplsaa.frc"),
            *additions,
        ]
        write_atomically(folder / entry.path.name, frc_text(framed([*sections, credit])))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
