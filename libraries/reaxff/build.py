"""Write the shipped ReaxFF files from the published numbers.

Usage: python libraries/reaxff/build.py SEAMM_FOLDER LAMMPS_FOLDER
"""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path

from ffengine.libraries import CatalogueEntry, catalogue
from ffengine.parsers import Library, read_library
from ffengine.parsers.ffield_reader import read_ffield
from ffengine.parsers.ffield_writer import ffield_text
from ffengine.parsers.model import Row, Section, reference_section

LAMMPS_ORIGINALS = {
    "CHNOFSClNiPt_FC_2013": "ffield.reax.FC",
    "CHNO_RDX_2003": "ffield.reax.rdx",
    "CHOFe_FeOH_2010": "ffield.reax.Fe_O_C_H",
    "CHOV_VOH_2008": "ffield.reax.V_O_C_H",
    "CHO_cho_2008": "ffield.reax.cho",
    "HBNO_AB_2010": "ffield.reax.AB",
    "HOAu_AuO_2010": "ffield.reax.AuO",
    "HOZn_ZNOH_2010": "ffield.reax.ZnOH",
}
_DUMMY = ("X",)


def shipped_library(entry: CatalogueEntry, seamm: Path, lammps: Path) -> Library:
    """The numbers of the LAMMPS original, or else of SEAMM's copy, under our own text."""
    original = LAMMPS_ORIGINALS.get(entry.name)
    source = read_library(lammps / original if original else seamm / f"{entry.name}.frc")
    credit = [
        f"{entry.description}.",
        f"Parameters: {entry.citation}.",
        "The name and selection follow the SEAMM force-field collection (Paul Saxe, MolSSI).",
        f"The values are those of {original} in LAMMPS." if original else "The values are those of SEAMM's copy.",
    ]
    sections: list[Section] = []
    for section in read_ffield(ffield_text(source), entry.name):  # an ffield carries the numbers and nothing else
        if section.kind == "reference":
            section = reference_section("1", "\n".join(credit))
        elif section.kind == "define":
            section = replace(section, label=f"reaxff/{entry.name}")
        body = tuple(item for item in section.body if not (isinstance(item, Row) and item.key == _DUMMY))
        sections.append(replace(section, body=body))
    return Library(sections, entry.name)


if __name__ == "__main__":
    seamm_folder, lammps_folder = map(Path, sys.argv[1:])
    for listed in catalogue():
        if listed.form == "reaxff":
            shipped_library(listed, seamm_folder, lammps_folder).save_frc(listed.path)
