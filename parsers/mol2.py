"""MOL2 files with Tripos, GAFF or Amber atom types; RDKit reads only the first kind."""

from __future__ import annotations

import re

from ase.data import atomic_numbers

from ffengine.parsers.connected import Connected, atoms_of, cell_of
from ffengine.parsers.records import Record

_ROUNDING = 0.05  # e, by which partial charges may miss a whole number
_GAFF_ELEMENTS = ("cl", "br")  # all its other types begin with their element's one letter

Sections = dict[str, list[Record]]


def mol2_frames(text: str, file: str) -> list[Connected]:
    molecules: list[Sections] = []
    section: list[Record] = []
    for number, line in enumerate(text.split("\n"), 1):
        record = Record(line.strip(), file, number)
        if record.text[:9].upper() == "@<TRIPOS>":
            title = "".join(record.text[9:].upper().split()[:1])
            molecules += [{}] * (title == "MOLECULE")
            if not molecules or title in molecules[-1]:
                raise record.error("this section has no @<TRIPOS>MOLECULE line of its own before it; add one")
            section = molecules[-1][title] = [record]
        elif record.text[:1] not in ("", "#"):
            section.append(record)
    return list(map(_molecule, molecules))


def _molecule(sections: Sections) -> Connected:
    head, rows, links = sections["MOLECULE"], sections.get("ATOM", [])[1:], sections.get("BOND", [])[1:]
    # The counts follow the name, which may be blank or itself a number.
    counts = next((r for r in head[2:0:-1] if all(word.isdecimal() for word in r.words)), None)
    if counts is None or not rows:
        raise head[0].error("a molecule needs a name, a line with its numbers of atoms and bonds, and @<TRIPOS>ATOM")
    for word, listed, what in zip(counts.words, (rows, links), ("atoms", "bonds"), strict=False):
        if counts.whole(word, f"the number of {what}", least=0) != len(listed):
            raise counts.error(f"this gives {word} {what}, but {len(listed)} follow; check that the file is complete")
    for row in rows:
        if len(row.words) < 6:
            raise row.error("expected an atom's number, name, three coordinates and type")
    tripos = any("." in row.words[5] for row in rows)
    positions = [[row.number(word, "a coordinate") for word in row.words[2:5]] for row in rows]
    atoms = atoms_of([_element(row, tripos) for row in rows], positions)
    if all(len(row.words) > 8 for row in rows):
        total = sum(row.number(row.words[8], "a charge") for row in rows)
        if _ROUNDING < abs(total) < len(rows) * 8 and abs(total - round(total)) < _ROUNDING:
            atoms.info["total_charge"] = round(total)
    for record in sections.get("CRYSIN", [])[1:2]:
        if record.words[6:7] not in ([], ["1"]):
            raise record.error("the atoms fill the cell only in space group 1; give a CIF, or remove @<TRIPOS>CRYSIN")
        atoms.cell, atoms.pbc = cell_of(record, record.words[:6]), True
    return Connected.of(atoms, _bonds(rows, links), head[1].text if head[1] is not counts else "")


def _bonds(rows: list[Record], links: list[Record]) -> list[tuple[int, int]]:
    index: dict[str, int] = {}
    for place, row in enumerate(rows):
        if index.setdefault(row.words[0], place) != place:
            raise row.error(f"two atoms have the number {row.words[0][:20]}; renumber them")
    for link in links:
        if len(link.words) < 4 or not index.keys() >= set(link.words[1:3]):
            raise link.error("expected a bond's number, the numbers of two of the molecule's atoms, and its type")
    return [(index[link.words[1]], index[link.words[2]]) for link in links if link.words[3].lower() != "nc"]


def _element(row: Record, tripos: bool) -> str:
    """A Tripos type is the element and a suffix. In force-field types, such as ca or HO, the first letter is."""
    name, kind = (re.sub("[^A-Za-z].*", "", row.words[column].lstrip("0123456789")) for column in (1, 5))
    whole, first = kind.capitalize(), kind[:1].upper()
    if tripos or kind == whole or kind.lower() in _GAFF_ELEMENTS or first not in "HCNOSPF":
        symbol = whole
    else:  # an ion's type and name agree, and so does its residue's name
        is_ion = name.capitalize() == whole == re.sub("[^A-Za-z]", "", "".join(row.words[7:8])).capitalize()
        symbol = whole if whole in atomic_numbers and (is_ion or whole in ("Fe", "Si") or name == whole) else first
    if symbol != "D" and not atomic_numbers.get(symbol):
        raise row.error(f"the type {row.words[5][:20]!r} names no element; use Tripos types, and remove lone pairs")
    return symbol
