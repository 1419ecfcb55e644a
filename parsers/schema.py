"""The layout of each kind of .frc table: its key, its columns and their default units."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ffengine.parsers.model import Key
from ffengine.parsers.reaxff_columns import GENERAL, OFFSETS, REPEATED_ANGLES, SECTIONS, section_columns

TEXT = "text"
JSON_KINDS = ("templates", "fragments")
OWN_FORMAT = 1  # of our JSON files, and of the .frc sections that only ffengine reads


@dataclass(frozen=True)
class Column:
    name: str
    file_unit: str = ""  # the unit unless @units gives another; TEXT for a word

    @property
    def is_text(self) -> bool:
        return self.file_unit == TEXT

    @property
    def unit(self) -> str:
        """The unit of resolved values."""
        return "" if self.is_text else self.file_unit.replace("kcal/mol", "eV")


def _directed(key: Key) -> Key:
    return key


def _reversible(key: Key) -> Key:
    return min(key, key[::-1])


def _centre_second(key: Key) -> Key:
    first, *others = sorted((key[0], *key[2:]))
    return (first, key[1], *others)


def _centre_third(key: Key) -> Key:
    *others, last = sorted((*key[:2], key[3]))
    return (*others, key[2], last)


def _ends_swap(key: Key) -> Key:
    return min(key, (key[3], key[1], key[2], key[0]))


def _numbered_angle(key: Key) -> Key:
    return (*_reversible(key[:3]), key[3])


@dataclass(frozen=True)
class Layout:
    key_length: int
    columns: tuple[Column, ...]
    canonical: Callable[[Key], Key] = _reversible  # one spelling for all the keys that mean the same
    described: bool = False  # free text follows the values
    mirrored: bool = False  # reversing the key swaps the two halves of the values
    short_width: int | None = None  # a row may stop after this many values
    follows: tuple[str, ...] = ()  # our own kinds take the labels of these, as SEAMM rejects a define that lists them
    idle_units: tuple[str, ...] = ()  # names that @units may mention although they are not columns

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)


def _layout(key_length: int, listing: str, canonical: Callable[[Key], Key] = _reversible) -> Layout:
    """Columns are listed as ``name:unit``; E stands for kcal/mol."""
    items = (item.partition(":") for item in listing.split())
    return Layout(key_length, tuple(Column(name, unit.replace("E", "kcal/mol")) for name, _, unit in items), canonical)


def _words(names: str) -> Layout:
    return _layout(1, " ".join(f"{name}:{TEXT}" for name in names.split()))


def _two_sided(layout: Layout) -> Layout:
    """A row that gives one side only means the same for both."""
    return replace(layout, mirrored=True, short_width=len(layout.columns) // 2)


def _reaxff(table: str, key_length: int, canonical: Callable[[Key], Key] = _reversible) -> dict[str, Layout]:
    return {
        kind: Layout(key_length, tuple(Column(column.frc_name, column.unit) for column in columns), canonical)
        for kind, columns in section_columns(table).items()
    }


def _own(layouts: dict[str, Layout], *follows: str) -> dict[str, Layout]:
    return {kind: replace(layout, follows=follows) for kind, layout in layouts.items()}


_LEFT_RIGHT = _two_sided(_layout(4, "V1_L:E V2_L:E V3_L:E V1_R:E V2_R:E V3_R:E"))
(_ANGLES,) = _reaxff("angles", 3).values()

LAYOUTS: dict[str, Layout] = {
    "metadata": replace(_words("Value"), described=True),
    "atom_types": replace(_layout(1, "Mass:Da Element:text Connections:text"), described=True),
    "equivalence": _words("nonbond bond angle torsion oop"),
    "auto_equivalence": _words(
        "nonbond bond_increment bond angle_end angle_centre torsion_end torsion_centre oop_end oop_centre"
    ),
    "charges": _layout(1, "Q:e"),
    "shell-model": _layout(1, "Q:e Y:e k:E/Å^2"),
    "bond_increments": replace(_layout(2, "deltaij:e deltaji:e"), mirrored=True),
    "nonbond(12-6)": _layout(1, "sigma:Å eps:E"),
    "nonbond(9-6)": _layout(1, "rmin:Å eps:E"),
    "buckingham": replace(_layout(2, "A:E rho:Å C:E*Å^6 cutoff:Å"), short_width=3),
    "dreiding_atomic_parameters": _layout(1, "Radius:Å Theta0:degree"),
    "quadratic_bond": _layout(2, "R0:Å K2:E/Å^2"),
    "quartic_bond": _layout(2, "R0:Å K2:E/Å^2 K3:E/Å^3 K4:E/Å^4"),
    "rigid_bond": _layout(2, "R0:Å"),
    "quadratic_angle": _layout(3, "Theta0:degree K2:E/radian^2"),
    "quartic_angle": _layout(3, "Theta0:degree K2:E/radian^2 K3:E/radian^3 K4:E/radian^4"),
    "simple_fourier_angle": _layout(3, "K:E n"),
    "tabulated_angle": _layout(3, "Eqn:text K:E n Rb:Å A:E*Å^12 zero-shift:degree"),
    "rigid_angle": _layout(3, "Theta0:degree"),
    "torsion_1": _layout(4, "KPhi:E n Phi0:degree"),
    "torsion_3": _layout(4, "V1:E Phi0_1:degree V2:E Phi0_2:degree V3:E Phi0_3:degree"),
    "torsion_opls": _layout(4, "V1:E V2:E V3:E V4:E"),
    "torsion_charmm": _layout(4, "K:E n d:degree weight"),
    "improper_opls": _layout(4, "V2:E", _centre_third),
    "wilson_out_of_plane": _layout(4, "K:E/radian^2 Chi0:degree", _centre_second),
    "dreiding_out_of_plane": _layout(4, "K2:E/radian^2 Psi0:degree", _centre_second),
    "bond-bond": _layout(3, "K:E/Å^2"),
    "bond-bond_1_3": _layout(4, "K:E/Å^2"),
    "bond-angle": _two_sided(_layout(3, "K12:E/Å/radian K23:E/Å/radian")),
    "angle-angle": _layout(4, "K:E/radian^2", _ends_swap),
    "end_bond-torsion_3": _LEFT_RIGHT,
    "middle_bond-torsion_3": _layout(4, "V1:E V2:E V3:E"),
    "angle-torsion_3": _LEFT_RIGHT,
    "angle-angle-torsion_1": _layout(4, "K:E/radian^2"),
    GENERAL: replace(_layout(1, "Value"), described=True),
    **_reaxff("atoms", 1),
    **_reaxff("bonds", 2),
    **_reaxff("off_diagonal", 2),
    **_reaxff("angles", 3),
    **_reaxff("torsions", 4),
    **_reaxff("hydrogen_bonds", 3, _directed),
    **_own({REPEATED_ANGLES: replace(_ANGLES, key_length=4, canonical=_numbered_angle)}, *SECTIONS["angles"]),
    **_own(_reaxff("low_gradient_atoms", 1) | _reaxff("low_gradient_pairs", 2), GENERAL),
    **_own({OFFSETS: _layout(1, "energy:eV")}, GENERAL, "atom_types"),
}

# DREIDING files its per-type exponential-6 parameters under the name of the pair table.
_BUCKINGHAM_BY_TYPE = replace(_layout(1, "rho:Å eps:E S"), idle_units=("A", "C"))


def layout_of(kind: str, key_length: int | None = None) -> Layout:
    return _BUCKINGHAM_BY_TYPE if (kind, key_length) == ("buckingham", 1) else LAYOUTS[kind]


def canonical_key(kind: str, key: Key) -> Key:
    return layout_of(kind, len(key)).canonical(key) if kind in LAYOUTS else key


def swap_halves(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """The values of a mirrored row, for the reversed key."""
    return values[len(values) // 2 :] + values[: len(values) // 2]


def has_rows(kind: str) -> bool:
    """Whether sections of this kind are read into rows. All others are kept as lines of text."""
    return kind in LAYOUTS or kind in JSON_KINDS or kind == "define"


def column_titles(kind: str) -> list[str]:
    """The words of the comment that heads a table."""
    if kind == "define":
        return ["!Version", "Ref", "Section", "Label"]
    layout = LAYOUTS[kind]
    keys = {"metadata": ["Name"], GENERAL: ["Name"], REPEATED_ANGLES: ["I", "J", "K", "Row"]}
    return ["!Version", "Ref", *keys.get(kind, "IJKL"[: layout.key_length]), *layout.names]
