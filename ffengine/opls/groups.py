"""Generic kinds of atom, which every atom has: the basis of the nearest type and of the generic torsions."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from ffengine.opls.molecules import Molecule
from ffengine.opls.patterns import Pattern, PatternSet


class Group(NamedTuple):
    name: str
    family: str  # element, and 3 (tetrahedral), 2 (with a double bond), a (aromatic), p (planar donor) or 1 (linear)
    nearest: str  # the OPLS-AA type that stands in for it

    @property
    def is_planar(self) -> bool:
        return self.family[-1] in "2ap"


# Name, family, number of the nearest type, and pattern. The last match wins.
_TABLE = """
hydrogen          H   85   [#1:1]
vinyl-H           H   89   [#1:1][CX3]
aryl-H            H   91   [#1:1]c
amine-H           H   739  [#1:1][#7,#15]
amide-H           H   183  [#1:1][#7][#6X3]
ammonium-H        H   233  [#1:1][#7+]
hydroxyl-H        H   97   [#1:1][#8]
thiol-H           H   146  [#1:1][#16]
alkyl             C3  81   [#6:1]
methyl            C3  80   [CX4H3:1]
methine           C3  82   [CX4H1:1]
quaternary        C3  84   [CX4H0:1]
cyclopropyl       C3  652  [CX4r3:1]
alkene            C2  87   [CX3:1]
imine-C           C2  95   [CX3:1]=N
amidine-C         C2  95   [CX3:1](=N)[#7,#8,#16]
carbonyl          C2  222  [CX3:1]=O
ester-C           C2  406  [CX3:1](=O)[#8,#16]
amide-C           C2  177  [CX3:1](=O)[#7]
thiocarbonyl      C2  177  [CX3:1]=S
aryl              Ca  90   [c:1]
aza-aryl          Ca  462  [c:1]:[nX2]
aryl5             Ca  485  [cr5:1]
aryl5-alpha       Ca  484  [cr5:1]:[n,o,s]
aza-aryl5         Ca  499  [cr5:1]:[nX2]
aryl-oxo          Ca  263  [c:1]=*
alkyne            C1  769  [#6;X2,X1:1]
nitrile-C         C1  695  [CX2:1]#N
amine             N3  731  [#7:1]
hydrazine         N3  731  [NX3:1][#7,#8]
aniline           Np  731  [NX3:1][c,$([CX3]=C)]
sulfonamide       N3  421  [NX3:1][#16X4,#15X4]
amidine-N         Np  180  [NX3:1][CX3]=N
amide             Np  180  [NX3:1][CX3]=[O,S]
ammonium          N3  252  [NX4:1]
imine             N2  691  [NX2:1]
azo               N2  691  [NX2:1]=[#7,#8]
iminium           N2  243  [NX3+:1]
nitro             N2  701  [NX3+:1](=O)[OX1]
pyridine          Na  461  [nX2:1]
azole             Na  500  [nX2r5:1]
pyrrole           Na  483  [nX3:1]
pyridinium        Na  453  [nX3+:1]
nitrile           N1  694  [N;X1,$([X2](=*)=*),$([X2]#*):1]
ether             O3  122  [#8:1]
aryl-ether        Op  121  [OX2:1][#6X3]
ester             Op  408  [OX2:1][CX3]=[O,S,N]
hydroxyl          O3  96   [OX2H1:1]
phenol            Op  109  [OX2H1:1][#6X3]
acid              Op  211  [OX2H1:1][CX3]=[O,S,N]
furan             Oa  507  [o:1]
oxo               O2  223  [OX1:1]
oxide             O2  214  [OX1;-,$(*~*~[OX1-]):1]
nitro-O           O2  702  [OX1:1]~[#7]
sulfonyl-O        O2  435  [OX1:1]~[#16]
phosphoryl-O      O2  382  [OX1:1]~[#15]
sulfide           S3  144  [#16:1]
thiol             S3  142  [SX2H1:1]
disulfide         S3  145  [SX2:1][SX2]
thiophene         Sa  574  [s:1]
thione            S2  144  [SX1:1]
sulfoxide         S3  437  [SX3:1]
sulfonyl          S3  434  [SX4:1]
phosphine         P3  381  [#15:1]
phosphoryl        P3  381  [PX4:1]
fluoro            F   786  [F:1]
chloro            X   800  [Cl:1]
bromo             X   805  [Br:1]
iodo              X   838  [I:1]
silane            Si3 866  [Si:1]
"""
_ROWS = [line.split() for line in _TABLE.strip().splitlines()]
_GROUPS = [Group("other", "?3", ""), *(Group(name, family, f"opls_{number}") for name, family, number, _ in _ROWS)]


@cache
def _patterns() -> PatternSet[int]:
    return PatternSet([Pattern(place, row[-1]) for place, row in enumerate(_ROWS, 1)])


def groups_of(molecule: Molecule) -> list[Group]:
    """Atoms that resonance makes equivalent share a group."""
    by_class = [0] * len(molecule)
    for pattern, atoms in _patterns().matches(molecule):
        for atom in atoms:
            by_class[molecule.symmetry[atom]] = pattern.label
    return [_GROUPS[by_class[rank]] for rank in molecule.symmetry]
