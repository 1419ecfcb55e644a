"""CIF files. ASE parses them and applies the symmetry; what it would guess or drop is checked here."""

from __future__ import annotations

import io
import re
import warnings
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers

from ffengine.parsers.errors import ParseError

_FULL_OCCUPANCY = 0.99
_OPERATIONS = ("_space_group_symop_operation_xyz", "_space_group_symop.operation_xyz", "_symmetry_equiv_pos_as_xyz")
_GROUP_NAMES = re.compile(r"_(space_group|symmetry).*(number|name|setting|crystal_system).*")
_NUMBERS = re.compile(r"_cell_(length|angle)_.*|_atom_site_(fract|cartn)_[xyz]")


def cif_frames(text: str, file: str) -> list[Atoms]:
    """The full cell of each block that holds atoms."""
    from ase.io.cif import parse_cif  # slow to import

    lines = filter(None, map(str.strip, text.split("\n")))  # ASE ends a loop at a line of spaces
    text = "\n".join(line for line in lines if line[0] != "#")
    start = re.search(r"(?im)^data_", text)
    try:
        with warnings.catch_warnings(action="ignore"):
            warnings.filterwarnings("error", "Wrong number|Duplicated loop")  # ASE would leave those rows out
            blocks = parse_cif(io.StringIO(text[start.start() :] if start else "data_\n" + text))
            return [_structure(b.name, dict(b)) for b in blocks if any(tag.startswith("_atom_site") for tag in b)]
    except Exception as error:  # ASE's reader has no error type of its own
        cause = str(error)[:300] if isinstance(error, ValueError | RuntimeError | Warning) else ""
        raise ParseError(cause or "this CIF is damaged or cut short; check its loops and quotes", file) from error


def _structure(name: str, tags: dict[str, Any]) -> Atoms:
    from ase.io.cif import CIFBlock

    tags = {
        tag: [value] if tag.startswith("_atom_site_") and not isinstance(value, list) else value
        for tag, value in tags.items()
    }
    _check(tags)
    tags["_atom_site_type_symbol"] = _elements(tags)
    operations: list[str] = next((np.atleast_1d(tags[tag]).tolist() for tag in _OPERATIONS if tag in tags), [])
    if operations:  # they say all; ASE would guess a setting from the names, and needs some number
        tags = {tag: value for tag, value in tags.items() if tag not in _OPERATIONS and not _GROUP_NAMES.fullmatch(tag)}
        tags |= {_OPERATIONS[0]: [text.lower().replace(" ", "") for text in operations], "_space_group_it_number": 1}
    elif "_cell_length_a" in tags:
        _choose_setting(tags)
    block = CIFBlock(name, tags)
    if len(operations) == 1 and block.get_cellpar():  # ASE's search for equivalent sites takes quadratic time
        atoms = block.get_unsymmetrized_structure()
        atoms.pbc = True
        atoms.wrap(eps=0)
        return atoms
    atoms = block.get_atoms(fractional_occupancies=False)
    return Atoms(atoms.numbers, atoms.positions, masses=atoms.arrays.get("masses"), cell=atoms.cell, pbc=atoms.pbc)


def _check(tags: dict[str, Any]) -> None:
    for tag in filter(_NUMBERS.fullmatch, tags):
        for value in tags[tag] if isinstance(tags[tag], list) else [tags[tag]]:
            if isinstance(value, str) or not np.isfinite(float(value)):
                raise ValueError(f"{tag} must be a number with a decimal point, not {str(value)[:40]!r}; correct it")
    cell = [f"_cell_length_{edge}" for edge in "abc"] + [f"_cell_angle_{name}" for name in ("alpha", "beta", "gamma")]
    kind = "cartn" if "_atom_site_cartn_x" in tags else "fract"
    needed = [f"_atom_site_{kind}_{axis}" for axis in "xyz"] + cell * (kind == "fract" or cell[0] in tags)
    if missing := [tag for tag in needed if tags.get(tag, []) == []]:
        raise ValueError(f"{missing[0]} is missing; add it. For a macromolecular CIF, give the PDB file")
    for site, occupancy in enumerate(tags.get("_atom_site_occupancy", ()), 1):
        if occupancy not in (".", "?") and (isinstance(occupancy, str) or occupancy < _FULL_OCCUPANCY):
            raise ValueError(f"site {site} has the occupancy {occupancy}; choose one arrangement of the atoms")


def _elements(tags: dict[str, Any]) -> list[str]:
    """ASE would read CL as carbon. In a label, as opposed to a type symbol, it can be either."""
    typed, symbols = "_atom_site_type_symbol" in tags, []
    for label in tags["_atom_site_type_symbol"] if typed else tags.get("_atom_site_label", ["?"]):
        letters = re.sub("[^A-Za-z].*", "", str(label))
        one, two = letters[:1].upper(), letters[:2].capitalize()
        if not typed and letters[:2] != two and one in atomic_numbers and two in atomic_numbers and one != two:
            raise ValueError(f"the site {label} may be {one} or {two}; add the column _atom_site_type_symbol")
        symbols.append(two if two in atomic_numbers else one)
        if symbols[-1] != "D" and not atomic_numbers.get(symbols[-1]):
            raise ValueError(f"the site {label!r} names no element; correct _atom_site_type_symbol")
    return symbols


def _choose_setting(tags: dict[str, Any]) -> None:
    """Without listed operations, the cell tells rhombohedral axes from hexagonal ones; nothing tells the origin."""
    from ase.io.cif import CIFBlock
    from ase.spacegroup.spacegroup import Spacegroup, SpacegroupNotFoundError

    for tag in ("_space_group_crystal_system", "_symmetry_cell_setting"):
        tags.pop(tag, None)
    group = CIFBlock("", tags).get_spacegroup(True)
    stated = [str(value) for tag, value in tags.items() if tag.endswith(("name_h-m", "name_h-m_alt"))]
    if "_symmetry_space_group_setting" in tags or group.no <= 2:
        return
    if group.symbol.startswith("R"):
        tags["_symmetry_space_group_setting"] = 1 if abs(tags["_cell_angle_gamma"] - 120) < 0.01 else 2
        return
    spellings = {re.sub(r"[\s_]", "", name).lower() for name in (group.symbol, *stated)}
    try:
        in_doubt = (group.no < 75 and len(spellings) > 1) or Spacegroup(group.no, 2).no
    except SpacegroupNotFoundError:
        in_doubt = False
    if in_doubt:
        raise ValueError(f"space group {group.no} has several settings; add its operations, {_OPERATIONS[0]}")
