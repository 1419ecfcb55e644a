"""Finding the row for an atom or interaction: by the atoms' own types, then by their equivalents."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import permutations

from ffengine.parsers import Entry, Library
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.model import Key
from ffengine.parsers.reaxff_columns import OFFSETS
from ffengine.parsers.schema import LAYOUTS, has_rows
from ffengine.parsers.units import conversion_factor

KCAL_PER_MOL = conversion_factor("kcal/mol", "eV")
FORMULA_KINDS = ("tabulated_angle", "simple_fourier_angle")
LENNARD_JONES = "nonbond(12-6)"
KINDS = {  # the kinds of section that can describe each family of terms; earlier ones win
    "charge": ("charges",),
    "increment": ("bond_increments",),
    "nonbond": (LENNARD_JONES,),
    "bond": ("rigid_bond", "quadratic_bond"),
    "angle": ("rigid_angle", "quadratic_angle", *FORMULA_KINDS),
    "torsion": ("torsion_opls",),
    "improper": ("improper_opls",),
}
NUMERIC_KINDS = tuple(kind for kinds in KINDS.values() for kind in kinds)
_OTHER_KINDS = ("metadata", "atom_types", "equivalence", "auto_equivalence", "templates", "fragments", OFFSETS)
_FORM_NAMES = {"class2": "class II, as in PCFF", "dreiding": "DREIDING", "reaxff": "ReaxFF"}

# The column of #equivalence for each family, and those of #auto_equivalence for each of its atoms.
_COLUMNS = {
    "charge": ("nonbond", ["nonbond"]),
    "increment": ("bond", ["bond_increment"] * 2),
    "nonbond": ("nonbond", ["nonbond"]),
    "bond": ("bond", ["bond"] * 2),
    "angle": ("angle", ["angle_end", "angle_centre", "angle_end"]),
    "torsion": ("torsion", ["torsion_end", "torsion_centre", "torsion_centre", "torsion_end"]),
    "improper": ("oop", ["oop_end", "oop_end", "oop_centre", "oop_end"]),
}


@dataclass(frozen=True, eq=False)
class Parameters:
    """The numbers of one interaction, in eV, Å and degrees: a row of the library, or an estimate."""

    kind: str
    values: tuple[float, ...]
    source: str
    row: int = -1  # in the table of its kind; -1 for an estimate
    key: Key = ()
    formula: str = ""

    @property
    def is_estimate(self) -> bool:
        return self.row < 0

    @property
    def named(self) -> dict[str, float]:
        return dict(zip((c.name for c in LAYOUTS[self.kind].columns if not c.is_text), self.values, strict=True))


def check_form(library: Library) -> None:
    """Refuse, by name, what the OPLS terms cannot evaluate."""
    if library.form != "oplsaa":
        name = _FORM_NAMES.get(library.form)
        raise FFEngineError(
            f"{library.name} has the form {library.form!r}{f' ({name})' if name else ''}; "
            "only libraries of the OPLS form ('oplsaa') are typed and evaluated"
        )
    known = (*NUMERIC_KINDS, *_OTHER_KINDS)
    unknown = [kind for kind in library.kinds if kind not in known and has_rows(kind) and library.entries(kind)]
    unknown += library.unknown_terms
    if library.combination(LENNARD_JONES) == "sixthpower":
        unknown.append("the sixthpower combination rule")
    if unknown:
        raise FFEngineError(f"{library.name} needs {', '.join(unknown)}, which ffengine does not evaluate")


class Lookup:
    """An OPLS library, indexed as it is used."""

    def __init__(self, library: Library):
        check_form(library)
        self.library = library
        self.find = lru_cache(2**16)(self._find)

    @cached_property
    def elements(self) -> dict[str, str]:
        return {name: values["Element"] for name, values in self._by_type("atom_types").items()}

    @cached_property
    def connections(self) -> dict[str, str]:
        return {name: values["Connections"] for name, values in self._by_type("atom_types").items()}

    @cached_property
    def equivalents(self) -> dict[str, Mapping[str, str]]:
        return self._by_type("equivalence")

    @cached_property
    def _automatic(self) -> dict[str, Mapping[str, str]]:
        return self._by_type("auto_equivalence")

    def _by_type(self, kind: str) -> dict[str, Mapping[str, str]]:
        return {name: entry.values for (name,), entry in self.library.entries(kind).items()}

    @cached_property
    def rows(self) -> dict[str, list[Parameters]]:
        return {
            kind: [_parameters(kind, row, entry) for row, entry in enumerate(self.library.entries(kind).values())]
            for kind in NUMERIC_KINDS
        }

    @cached_property
    def _spellings(self) -> dict[str, dict[Key, Parameters]]:
        """Every order of every key; kinds that win come last."""
        return {
            family: {key: row for kind in kinds[::-1] for row in self.rows[kind] for key in _orders(family, row.key)}
            for family, kinds in KINDS.items()
        }

    def _find(self, family: str, types: Key) -> Parameters | None:
        """The row for these types, from the first level of equivalence that has one. Levels never mix."""
        for names in self._levels(family, types):
            if found := self.match(family, names):
                return found
        return None

    def match(self, family: str, names: Key) -> Parameters | None:
        """The row for exactly these names. Fewer wildcards win, and then the later row."""
        get = self._spellings[family].get
        if (found := get(names)) or len(names) < 4:
            return found
        i, j, k, m = names
        tiers = [[("*", j, k, m), (i, j, k, "*")], [("*", j, k, "*")]]
        if family == "improper":
            tiers = [[*tiers[0], (i, "*", k, m)], [("*", "*", k, end) for end in (i, j, m)], [("*", "*", k, "*")]]
        for keys in tiers:
            if rows := [row for row in map(get, keys) if row]:
                return max(rows, key=lambda parameters: parameters.row)
        return None

    def classes(self, family: str, types: Key) -> Key:
        column = _COLUMNS[family][0]
        return tuple([self.equivalents[name][column] if name in self.equivalents else name for name in types])

    def increment(self, own: str, other: str) -> tuple[Parameters, int] | None:
        """The row of a bond's charge increments, and the column that belongs to the atom of type ``own``."""
        found = self.find("increment", (own, other))
        return (found, 0 if found.key in self._levels("increment", (own, other)) else 1) if found else None

    def _levels(self, family: str, types: Key) -> Iterator[Key]:
        yield types
        if self.equivalents.keys() >= {*types}:
            yield self.classes(family, types)
        if self._automatic.keys() >= {*types}:
            yield tuple(self._automatic[name][column] for name, column in zip(types, _COLUMNS[family][1], strict=True))


def _orders(family: str, key: Key) -> list[Key]:
    if family == "improper":
        return [(i, j, key[2], m) for i, j, m in permutations((*key[:2], key[3]))]
    return [key[::-1], key]


def _parameters(kind: str, row: int, entry: Entry) -> Parameters:
    numbers = tuple(value for value in entry.values.values() if not isinstance(value, str))
    return Parameters(kind, numbers, entry.source, row, entry.key, entry.values.get("Eqn", ""))
