"""The SMARTS templates of the OPLS-AA library, by functional group. Later templates win.

A template claims an atom only in the surroundings that its type was made for. Everything else is left untyped on
purpose, so that it is estimated and labelled as such.
"""

from __future__ import annotations

import re

from template_writer import CARBONS, Templates, Writer

BENZENE = "c1ccccc1"
OH = "[OX2H1]"
ETHER = "[OX2;$(O([CX4])[CX4,c,$(C=C)])]"
AMINE = "NX3;+0;!$(N~[!#1;!c;!$([CX4])])"
ACYL = "[CX3;$(C[#1,#6])]=O"
AMIDE = f"NX3;$(N{ACYL});!$(N(C=O)C=O);!$(N[!#1;!#6])"
ESTER = "[OX2][CX3]=O"
CARBOXYLATE = "[CX3](=O)[O-]"
NITRO = "[NX3+](=O)[O-]"
SULFONYL = "[SX4](=O)(=O)"
GUANIDINIUM = "[CX3;$(C=[N+])](~[NX3])~[NX3]"
DIENE = "$(C(=[CX3])-[CX3]=[CX3])"


def _atoms_and_small_molecules(w: Writer) -> None:
    for number, symbol in enumerate(["He", "Ne", "Ar", "Kr", "Xe"], 58):
        w.add(number, f"{symbol} atom", f"[{symbol};X0;+0:1]")
    ions = {343: "F- Cl- Br- I-", 348: "Li+ Na+ K+ Rb+ Cs+ Mg+2 Ca+2 Sr+2 Ba+2", 638: "Ac+3 Th+4 Am+3"}
    for first, names in (ions | {644: "La+3 Nd+3 Eu+3 Gd+3 Yb+3", 834: "Zn+2"}).items():
        for number, ion in enumerate(names.split(), first):
            w.add(number, f"{ion} ion", f"[{ion};X0:1]")
    w.group("flexible SPC water", "[OX2H2:76]", {76: 77})
    w.group("hydroxide", "[OX1H1-:376]", {376: 377})
    w.group("ammonia", "[NX3H3:78]", {78: 79})
    w.group("hydrogen sulfide", "[SX2H2:143]", {143: 147})
    w.group("nitrate", "[OX1:729]~[NX3+:728](~[OX1])~[OX1]")


def _hydrocarbons(w: Writer) -> None:
    w.add(85, "H on an alkyl carbon", "[#1:1][CX4]")
    w.add(83, "Methane carbon", "[CX4H4:1]")
    w.alkyl("aliphatic carbon or a sulfone", "[C,$(S(=O)(=O)([#6])[#6])]", 80, 81, 82, 84)
    for name, count in ((652, 2), (653, 1), (654, 0)):
        w.add(name, f"Cyclopropane carbon with {count} H", f"[CX4H{count}:1]1{'(C)' * (2 - count)}[CX4][CX4]1")
    w.add(89, "H on an alkene carbon", "[#1:1][CX3]=[CX3]")
    for name, count in ((88, 2), (87, 1), (86, 0)):
        w.add(name, f"Alkene carbon with {count} H", f"[CX3H{count};!{DIENE}:1]{'(-[#6])' * (2 - count)}=[CX3]")
    end = f"[CX3;!{DIENE}]"
    for inner, middle, other in ((95, 898, "[#1]"), (120, 897, "[#6]")):
        w.add(inner, "Inner carbon of a conjugated diene", f"[CX3:1](-{other})(={end})-[CX3]=[CX3]")
        w.add(middle, "Carbon of a triene's middle double bond", f"[CX3:1](-{other})(-C={end})=C-C={end}")
    w.add(899, "H on an allene or ketene", "[#1:1][CX3]=[CX2]=[C,O]")
    for name, count in ((900, 2), (901, 1), (902, 0)):
        w.add(
            name, f"End carbon of an allene or ketene, with {count} H", f"[CX3H{count}:1]{'(-C)' * (2 - count)}=C=[C,O]"
        )
    w.group("an allene's centre", "[CX3]=[CX2:903]=[CX3]")
    w.group("a ketene", "[CX3]=[CX2:904]=[OX1:905]")
    w.add(756, "H on an alkyne", "[#1:1]C#C")
    w.add(755, "Terminal alkyne carbon", "[CX2H1:1]#C[#6]")
    for name, partner in ((759, "[#6]"), (758, "[CX4H1]"), (757, "[CX4;H2,H3]")):
        w.add(name, "Inner carbon of a terminal alkyne", f"[CH1]#[CX2:1]{partner}")
    w.add(769, "Carbon of an internal alkyne", "[#6][CX2:1]#C[#6]")
    w.alkyl("an alkyne", "C#C", hydrogen=760)

    w.add(91, "H on an aromatic carbon", "[#1:1]c")
    w.add(90, "Benzene carbon bonded to H or non-aromatic carbon", "[c:1]1(-[#1,C])ccccc1")
    w.add(92, "Carbon shared by two benzene rings", "[c:1]12ccccc1cccc2")
    w.add(460, "Benzene carbon bonded to another aromatic ring", "[c:1]1(-a)[c;!$(c-a)]ccc[c;!$(c-a)]1")
    w.alkyl("a benzene ring", BENZENE, 93, 94, 456, 457)
    w.add(94, "", f"[CX4H2:1]({BENZENE}){BENZENE}")
    w.ipso(833, "CH2 and through it to a second ring", "[CX4H2]c2ccccc2")


def _benzylic(w: Writer, group: str, pattern: str, *names: int) -> None:
    for branches, name in enumerate(names):
        smarts = f"[CX4H{2 - branches}:1]{'(C)' * branches}({BENZENE}){pattern}"
        w.add(name, f"Benzylic {CARBONS[branches + 1]} bonded to {group}", smarts)
        w.ipso(163, "a carbon with a polar group", f"[CX4H{2 - branches}]{'(C)' * branches}{pattern}")


def _alcohols_and_ethers(w: Writer) -> None:
    w.add(97, "Alcohol H", f"[#1:1]{OH}[CX4]")
    w.add(96, "Alcohol O", "[OX2H1:1][CX4]")
    w.alkyl("hydroxyl", OH, 99, 99, 100, 101)
    w.add(98, "Methyl H of methanol", f"[#1:1][CX4H3]{OH}")
    w.group("a 1,2-diol", f"[OX2H1:111][CX4][CX4]{OH}", {111: 112})
    w.group("a 1,2,3-triol", f"[OX2H1:113][CX4][CX4]({OH})[CX4]{OH}", {113: 114})
    w.group("a 1,2,3-triol", f"[OX2H1:113][CX4]([CX4]{OH})[CX4]{OH}", {113: 114})
    for branches, name in enumerate((115, 116, 117)):
        smarts = f"[CX4H{2 - branches}:1]{'(C)' * branches}({OH})[CX4]{OH}"
        w.add(name, f"{CARBONS[branches + 1]} of a 1,2-diol or triol", smarts)
    w.add(118, "H on a carbon of a 1,2-diol or triol", f"[#1:1][CX4]({OH})[CX4]{OH}")
    _benzylic(w, "hydroxyl", OH, 160, 161, 162)
    w.group("a phenol", "[OX2H1:109][c:108]1ccccc1", {109: 110})

    w.add(122, "Dialkyl ether O", "[CX4][OX2:1][CX4]")
    w.add(121, "O of an alkyl aryl or alkyl vinyl ether", "[CX4][OX2:1][c,$(C=C)]")
    w.add(119, "Diaryl ether O", "c-[OX2:1]-c")
    w.alkyl("an ether oxygen", ETHER, 123, 124, 125, 126, hydrogen=127)
    w.ipso(141, "an ether oxygen", "-[OX2]-[CX4,c]")
    w.add(458, "Vinyl ether CH", f"[CX3H1;!{DIENE}:1](=[CX3])[OX2][CX4]")
    w.add(459, "Substituted vinyl ether carbon", f"[CX3;!{DIENE}:1](=[CX3])(C)[OX2][CX4]")
    _benzylic(w, "an ether oxygen", ETHER, 752, 827, 828)
    w.add(128, "Ether O of an acetal or hemiacetal", "[CX4][OX2:1][CX4][OX2][#1,CX4]")
    w.group("a hemiacetal's hydroxyl", "[OX2H1:129][CX4][OX2][CX4]", {129: 130})
    for title, other, carbons, hydrogens in (
        ("an acetal", "[OX2][CX4]", (131, 135, 139), (132, 136, 0)),
        ("a hemiacetal", OH, (133, 137, 140), (134, 138, 0)),
    ):
        for branches, (carbon, hydrogen) in enumerate(zip(carbons, hydrogens, strict=True)):
            smarts = f"[CX4H{2 - branches}:{carbon}]{'(C)' * branches}([OX2][CX4]){other}"
            w.group(title, smarts, {carbon: hydrogen})


def _carbonyls(w: Writer) -> None:
    w.add(221, "H on a carbonyl carbon", "[#1:1][CX3]=O")
    w.add(219, "Aldehyde carbon", "[#1,C][CX3H1,CX3H2:1]([#1])=O")
    w.add(220, "O of an aldehyde or acyl halide", "[OX1:1]=[CX3]([#1,#6])[#1,F,Cl,Br]")
    w.add(174, "Carbon of an aryl aldehyde", "c[CX3H1:1]=O")
    w.add(223, "Ketone O", "[OX1:1]=[CX3]([#6])[#6]")
    for name, kind, left, right in (
        (222, "an aliphatic", "C", "C"),
        (175, "an aryl", "c", "C"),
        (173, "a diaryl", "c", "c"),
    ):
        w.add(name, f"Carbonyl carbon of {kind} ketone", f"{left}[CX3:1](=O){right}")
    w.alkyl("an aldehyde or ketone", "[CX3](=O)[#1,#6]", hydrogen=224)
    for name, halogen in ((810, "F"), (811, "Cl"), (812, "Br")):
        w.add(name, f"{halogen} of an acyl halide", f"[{halogen}:1]{ACYL}")

    w.group("a carboxylic acid", "[#1,#6][CX3](=[OX1:210])[OX2H1:211]", {211: 212})
    w.add(209, "Carbon of an aliphatic carboxylic acid", f"[#1,C][CX3:1](=O){OH}")
    w.add(411, "Carbon of an aromatic carboxylic acid", f"c[CX3:1](=O){OH}")
    w.group("a carboxylate", "[#1,#6][CX3:213](~[OX1:214])~[OX1]")
    w.alkyl("a carboxylate", CARBOXYLATE, 215, 216, 217, 218)
    w.ipso(842, "a carboxylate", CARBOXYLATE)

    w.add(406, "Carbonyl carbon of an aliphatic acid's ester", "[#1,C][CX3:1](=O)[OX2][#6]")
    w.add(412, "Carbonyl carbon of an aromatic acid's ester", "c[CX3:1](=O)[OX2][#6]")
    w.add(407, "Carbonyl O of an ester or open-chain carbonate", "[OX1:1]=[CX3]([#1,#6,OX2H0])[OX2][#6]")
    w.add(408, "Alkoxy O of an ester", "[CX4][OX2:1][CX3]=O")
    w.alkyl("an ester oxygen", ESTER, 409, 431, 432, 433, hydrogen=410)
    w.group("a phenyl ester", "O=[CX3][OX2:414][c:413]1ccccc1")
    carbonate = "[OX2]C(=O)[OX2]"
    w.group("a five-membered cyclic carbonate", "[OX1:712]=[CX3:713]1[OX2:714][CX4][CX4][OX2]1")
    w.group("a cyclic carbonate's CH2", f"[CX4H2:715]1{carbonate}[CX4]1", {715: 718})
    w.group("a cyclic carbonate's CH", f"[CX4H1:716]1([CH3]){carbonate}[CX4]1", {716: 719})
    w.group("a cyclic carbonate's methyl", f"[CX4H3:717][CX4H1]1{carbonate}[CX4]1", {717: 720})


def _amides(w: Writer) -> None:
    w.add(177, "Carbonyl carbon of an aliphatic amide", f"[#1,C][CX3:1](=O)[{AMIDE}]")
    w.add(176, "Carbonyl carbon of an aromatic amide", f"c[CX3:1](=O)[{AMIDE}]")
    w.add(178, "Amide O", f"[OX1:1]=[CX3]([#1,#6])[{AMIDE}]")
    w.add(182, "H of a primary amide", f"[#1:1][{AMIDE};H2]")
    w.add(183, "H of a secondary amide", f"[#1:1][{AMIDE};H1]")
    w.add(179, "N of a primary amide", f"[{AMIDE};H2:1]")
    w.add(180, "N of an N-alkyl amide", f"[{AMIDE};H1:1][CX4]")
    w.add(181, "N of an N,N-dialkyl amide", f"[{AMIDE}:1]([CX4])[CX4]")
    w.add(207, "N of an N-aryl amide", f"[{AMIDE};H1:1]c")
    w.add(817, "N of an N-alkyl-N-aryl amide", f"[{AMIDE}:1]([CX4])c")
    secondary, tertiary = f"[{AMIDE};H1]", f"[{AMIDE};H0]"
    w.alkyl("a secondary amide's N", secondary, 184, 186, 171, 172)
    w.alkyl("a tertiary amide's N", tertiary, 185, 187, 188)
    w.ipso(208, "a secondary amide's N", secondary)
    w.ipso(818, "a tertiary amide's N", f"{tertiary}[CX4]")
    for title, nitrogen, acid, names in (
        ("inside a peptide", secondary, "[CX3]=O", (165, 166, 167)),
        ("at a peptide's carboxylate end", secondary, CARBOXYLATE, (226, 225, 227)),
        ("of proline at a peptide's carboxylate end", tertiary, CARBOXYLATE, (0, 228)),
        ("of an amino acid's zwitterion", "[NX4H3]", CARBOXYLATE, (241, 242)),
    ):
        for branches, name in enumerate(names):
            if name:
                w.add(name, f"Alpha carbon {title}", f"[CX4H{2 - branches}:1]{'(C)' * branches}({nitrogen}){acid}")

    w.group("an imide", f"[OX1:195]=[CX3:194]([#1,C])[NX3H1:193]{ACYL}", {193: 196})
    w.add(197, "H on an imide's carbonyl carbon", f"[#1:1][CX3](=O)[NX3H1]{ACYL}")
    w.alkyl("an imide's carbonyl", f"[CX3](=O)[NX3H1]{ACYL}", 198, 199, 200, 201)
    plain = "[NX3;H2,$([NH1]c)]"
    w.group("a urea", f"[OX1:190]=[CX3:189]({plain}){plain}")
    w.add(191, "NH2 of a urea", f"[NX3H2:1]C(=O){plain}")
    w.add(192, "H of a urea", f"[#1:1]{plain}C(=O){plain}")
    w.group("an N-phenyl urea", f"{plain}C(=O)[NX3H1:843][c:844]1ccccc1")
    w.group("a hydroxamic acid", "[#6][CX3](=[OX1:822])[NX3H1:823][OX2H1:825]", {823: 824, 825: 826})
    w.add(820, "Carbon of an aliphatic hydroxamic acid", f"C[CX3:1](=O)[NH1]{OH}")
    w.add(821, "Carbon of an aromatic hydroxamic acid", f"c[CX3:1](=O)[NH1]{OH}")


def _other_nitrogen(w: Writer) -> None:
    primary, secondary, tertiary = (f"[{AMINE};H{count}]" for count in (2, 1, 0))
    for name, count, rank in ((730, 2, "primary"), (731, 1, "secondary"), (732, 0, "tertiary")):
        w.add(name, f"N of a {rank} amine or aniline", f"[{AMINE};H{count}:1]")
    w.add(739, "H of a primary amine or aniline", f"[#1:1]{primary}")
    w.add(740, "H of a secondary amine or aniline", f"[#1:1]{secondary}")
    w.alkyl("an amine", f"[{AMINE}]", hydrogen=741)
    w.alkyl("a primary amine's N", primary, 733, 736, 742, 743)
    w.alkyl("a secondary amine's N", secondary, 734, 737, 744)
    w.alkyl("a tertiary amine's N", tertiary, 735, 738, 745)
    for name, pattern, rank in ((746, primary, "primary"), (747, secondary, "secondary"), (748, tertiary, "tertiary")):
        w.ipso(name, f"a {rank} amine's N", pattern)
    _benzylic(w, "a primary amine's N", primary, 749, 750, 751)
    _benzylic(w, "a secondary amine's N", secondary, 754)
    _benzylic(w, "a tertiary amine's N", tertiary, 819)

    for count, nitrogen, hydrogen, carbons in (
        (4, 229, 232, ()), (3, 230, 233, (234, 235, 236, 237)), (2, 252, 253, (240, 239, 238)),
        (1, 770, 771, (772, 773, 774, 775)), (0, 231, 0, (888, 889, 890, 891)),
    ):  # fmt: skip
        w.group(
            f"an ammonium ion with {count} H",
            f"[NX4H{count}:{nitrogen}]{'([CX4])' * (4 - count)}",
            {nitrogen: hydrogen},
        )
        w.alkyl(f"an ammonium N with {count} H", f"[NX4H{count}]", *carbons, hydrogen=None if count else 892)
    w.group("a trialkyl anilinium", "[CX4][NX4:893]([CX4])([CX4])[c:894]1ccccc1")
    w.group("a dialkyl anilinium", "[CX4][NX4H1:895]([CX4])[c:896]1ccccc1")
    w.add(771, "", "[#1:1][NX4]([CX4])([CX4])c")
    w.add(245, "Guanidinium carbon", "[CX3:1](=[NX3+])([NX3])[NX3]")
    w.group("a guanidinium's NH2", f"[NX3H2:243]~{GUANIDINIUM}", {243: 244})
    w.group("a guanidinium's NHR", f"[CX4][NX3H1:246]~{GUANIDINIUM}", {246: 247})
    w.alkyl("a guanidinium", f"[NX3H1]~{GUANIDINIUM}", 248, 250)
    w.alkyl("a guanidinium's CH2", f"[CX4H2][NX3H1]~{GUANIDINIUM}", 249, 251)

    w.group("an aliphatic nitrile", "C[CX2:695]#[NX1:694]")
    w.alkyl("a nitrile", "C#[NX1]", 696, 697, 698, 699, hydrogen=700)
    _benzylic(w, "a nitrile", "C#[NX1]", 710)
    w.group("an aryl nitrile", "c[CX2:203]#[NX1:204]")
    w.ipso(202, "a nitrile", "C#[NX1]")
    w.add(702, "O of a nitro group on carbon", "[OX1:1]~[NX3+]([#6])~[OX1]")
    w.add(701, "N of an aliphatic nitro group", "C[NX3+:1](=O)[O-]")
    w.add(708, "N of an aromatic nitro group", "c[NX3+:1](=O)[O-]")
    w.alkyl("a nitro group", NITRO, 703, 705, 706, 707, hydrogen=704)
    w.ipso(709, "a nitro group", NITRO)


def _sulfur_phosphorus_silicon(w: Writer) -> None:
    w.add(146, "Thiol H", "[#1:1][SX2][#6]")
    w.add(142, "Alkanethiol S", "[SX2H1:1][CX4]")
    w.alkyl("a thiol", "[SX2H1]", 159, 148, 149, 150)
    w.group("a thiophenol", "[SX2H1:675][c:676]1ccccc1")
    w.add("144b", "Dialkyl sulfide S", "[CX4][SX2:1][CX4]")
    w.alkyl("a dialkyl sulfide's S", "[SX2][CX4]", "151b", "152b", "153b", "154b")
    w.add(164, "S of an alkyl aryl sulfide", "[CX4][SX2:1]c")
    w.add(637, "Diaryl sulfide S", "c-[SX2:1]-c")
    w.alkyl("an aryl sulfide's S", "[SX2]c", 151, 152, 153, 154)
    w.ipso(170, "a sulfide's S", "-[SX2]-[CX4,c]")
    w.add(145, "Alkyl disulfide S", "[CX4][SX2:1][SX2]")
    w.alkyl("a disulfide", "[SX2][SX2]", 155, 156, 157, 158)
    w.add(438, "Sulfoxide O", "[OX1:1]=[SX3]([#6])[#6]")
    w.add(437, "S of a dialkyl sulfoxide", "[CX4][SX3:1](=O)[CX4]")
    w.add(436, "S of an alkyl aryl sulfoxide", "[CX4][SX3:1](=O)c")
    w.alkyl("a sulfoxide", "[SX3](=O)[#6]", 439, 440)
    w.ipso(430, "a sulfoxide", "[SX3](=O)[CX4]")
    w.group("a sulfone", "[#6][SX4:434](=[OX1:435])(=O)[#6]")
    w.group("a sulfonamide", "[#6][SX4:415](=[OX1:416])(=O)[NX3]")
    w.ipso(429, "a sulfone or sulfonamide", f"{SULFONYL}[#6,NX3]")
    w.group("a methanesulfonamide", f"[CX4H3:417]{SULFONYL}[NX3]", {417: 418})
    w.group("a primary sulfonamide", f"[NX3H2:419]{SULFONYL}[#6]", {419: 420})
    w.add(422, "H of a secondary sulfonamide", f"[#1:1][NX3H1]{SULFONYL}[#6]")
    w.add(421, "N of an N-alkyl sulfonamide", f"[CX4][NX3H1:1]{SULFONYL}[#6]")
    w.group("an N-phenyl sulfonamide", f"[#6]{SULFONYL}[NX3H1:840][c:841]1ccccc1")
    w.group("a sulfonamide's N-methyl", f"[CX4H3:423][NX3H1]{SULFONYL}[#6]", {423: 424})
    w.group("a sulfonamide's N-CH2", f"C[CX4H2:425][NX3H1]{SULFONYL}[#6]", {425: 426})
    w.group("a sulfonamide's N-ethyl", f"[CX4H3:427][CX4H2][NX3H1]{SULFONYL}[#6]", {427: 428})

    for title, centre, oxygens, (phosphorus, oxide, ester, methyl, hydrogen) in (
        ("a phosphate diester anion", "([OX2][CX4])", 2, (381, 382, 383, 384, 385)),
        ("a phosphate monoester dianion", "([OX1-])", 3, (386, 387, 388, 389, 390)),
        ("a phosphonate monoester anion", "([CX4])", 2, (391, 392, 393, 394, 395)),
    ):
        rest = f"(~[OX1])(~[OX1]){centre}"
        w.group(title, f"[CX4][OX2:{ester}][PX4:{phosphorus}]{rest}")
        w.add(oxide, f"One of the {oxygens} terminal O of {title}", f"[OX1:1]~[$([PX4]([OX2][CX4]){rest})]")
        w.group(f"the O-methyl of {title}", f"[CX4H3:{methyl}][OX2][PX4]{rest}", {methyl: hydrogen})
    w.group("a methylphosphonate monoester anion", "[CX4H3:396][PX4](~[OX1])(~[OX1])[OX2][CX4]", {396: 397})
    for count, name in enumerate((866, 867, 868, 869)):
        w.add(name, f"Si of an alkyl silane, with {count} H", f"[SiX4H{count}:1]{'([CX4])' * (4 - count)}")
    w.add(870, "H on silicon", "[#1:1][SiX4]")
    w.alkyl("silicon", "[SiX4]", 871, 872, 873, 874)


def _halogens(w: Writer) -> None:
    for symbol, halogen, hydrogen, carbons in (
        ("F", 786, 788, (787, 789, 790)), ("Cl", 800, 802, (801, 803, 804)),
        ("Br", 805, 807, (806, 808, 809)), ("I", 838, 839, (835, 836, 837)),
    ):  # fmt: skip
        w.add(
            halogen,
            f"{symbol} on an alkyl carbon without other halogens",
            f"[{symbol}:1][CX4;!$(C([F,Cl,Br,I])[F,Cl,Br,I])]",
        )
        w.add(hydrogen, f"H on an alkyl carbon bonded to {symbol}", f"[#1:1][CX4]{symbol}")
        for branches, name in enumerate(carbons, 1):
            smarts = f"[CX4H{3 - branches}:1]{f'([C,{symbol}])' * branches}{symbol}"
            w.add(name, f"{CARBONS[branches]} bonded to {symbol}", smarts)
    w.group("a fluoroacetate", f"F[CX4H2:798]{CARBOXYLATE}")
    w.group("a chloroacetate", f"Cl[CX4H2:799]{CARBOXYLATE}")
    w.add(795, "F of a perfluoroalkyl group", "[F:1][CX4](F)([C,F])[C,F]", "[F:1][CX4](CF)(CF)CF")
    for name, smarts in ((793, "(CF)(CF)CF"), (792, "(F)(C)C"), (791, "(F)(F)C"), (794, "(F)(F)F")):
        w.add(name, "Perfluoroalkyl carbon", f"F[CX4:1]{smarts}")
    w.group("a 2,2,2-trifluoroethanol", "[F:106][CX4:103](F)(F)[CX4H2:102][OX2H1:104]", {102: 107, 104: 105})
    w.group("a chloroalkene", f"[Cl:168][CX3H1:169]=[CX3;!{DIENE}]")
    w.group("a 1,1-dichloroalkene", "[Cl:341][CX3:342](Cl)=[CX3]")
    for symbol, halogen, carbon in (("F", 660, 659), ("Cl", 206, 205), ("Br", 671, 670), ("I", 673, 672)):
        w.add(halogen, f"{symbol} on an aromatic carbon", f"[{symbol}:1]c")
        w.ipso(carbon, symbol, symbol)
    w.group("a benzene C-F beside another", "[F:669][c:668]1c(F)cccc1")
    w.group("a benzene C-F between two others", "[F:662][c:661]1c(F)cccc1F")
    w.group("a trifluoromethyl benzene", "[F:667][CX4:666](F)(F)[c:665]1ccccc1")
    w.group("a trifluoromethoxy benzene", "[F:816][CX4:815](F)(F)[OX2:814][c:813]1ccccc1")


def _heteroaromatics(w: Writer) -> None:
    def ring(title: str, smarts: str, hydrogens: str) -> None:
        """Atoms are written c462, n461 (two neighbours) or m483 (N with three); ring closures follow a percent sign."""
        queries = {"c": "c", "n": "nX2", "m": "nX3+0", "o": "o+0", "s": "sX2+0", "O": "OX1", "N": "NX3H2"}
        fused = ";R1" if smarts.count("%") == 2 else ""
        text = re.sub(r"([cnmosON])(\d{3})", lambda a: f"[{queries[a[1]]}{fused * a[1].islower()}:{a[2]}]", smarts)
        pairs = [pair.split(":") for pair in hydrogens.split()]
        w.group(title, text.replace("%", ""), {int(atom): int(hydrogen) for atom, hydrogen in pairs})

    ring("pyridine", "n461%1c462c463c464c463c462%1", "462:465 463:466 464:467")
    ring("pyrazine", "n468%1c469c469n468c469c469%1", "469:470")
    ring("pyrimidine", "n471%1c472n471c473c474c473%1", "472:475 473:476 474:477")
    ring("pyridazine", "n478%1n478c479c480c480c479%1", "479:481 480:482")
    ring("1,3,5-triazine", "n582%1c583n582c583n582c583%1", "583:584")
    ring("pyrrole", "m483%1c484c485c485c484%1", "483:486 484:487 485:488")
    ring("pyrazole", "m489%1n490c491c492c493%1", "489:494 491:495 492:496 493:497")
    ring("imidazole", "m498%1c499n500c501c502%1", "498:503 499:504 501:505 502:506")
    ring("a 1-alkylimidazole", "[CX4]m598%1c599n600c601c602%1", "599:604 601:605 602:606")
    ring("furan", "o507%1c508c509c509c508%1", "508:510 509:511")
    ring("oxazole", "o512%1c513n514c515c516%1", "513:517 515:518 516:519")
    ring("isoxazole", "o520%1n521c522c523c524%1", "522:525 523:526 524:527")
    ring("thiazole", "s574%1c575n576c577c578%1", "575:579 577:580 578:581")
    ring(
        "indole",
        "m528%1c529c530c536%2c531c532c533c534c535%1%2",
        "528:537 529:538 530:539 531:540 532:541 533:542 534:543",
    )
    ring(
        "quinoline",
        "n544%1c545c546c547c553%2c548c549c550c551c552%1%2",
        "545:554 546:555 547:556 548:557 549:558 550:559 551:560",
    )
    ring("purine", "n561%1c562n563c564%2m569c568n567c565%2c566%1", "562:570 566:571 568:572 569:573")
    ring("uracil", "m262%1c263(=O269)m264c265(=O271)c266c267%1", "262:268 264:270 266:272 267:273")
    ring("cytosine", "m276%1c277(=O283)n278c279([NX3H2])c280c281%1", "276:282 280:287 281:288")
    ring("adenine", "n289%1c290n291c292%2m297c296n295c293%2c294%1[NX3H2]", "290:298 296:302 297:303")
    w.add(284, "NH2 of cytosine", "[NX3H2:1]c1ccnc(=O)n1")
    w.add(299, "NH2 of adenine", "[NX3H2:1]c1ncnc2ncnc12")
    ring("guanine", "m304%1c305(N311)n306c307%2m297c296n295c308%2c309%1=O313", "304:310 311:312 296:302 297:303")
    for ring_smarts, title, names in (
        ("[cR1]1[nX2R1]cccc1", "pyridine's C2", (611, 612)), ("[cR1]1[nX2R1][nX2]ccc1", "pyridazine's C3", (613, 614)),
        ("[cR1]1[nX2R1]c[nX2]cc1", "pyrimidine's C4", (615, 616)), ("[cR1]1[nX2R1]cc[nX2]c1", "pyrazine", (617, 618)),
        ("[cR1]1[nX3R1]c[cR1]c1", "pyrrole's C2", (619, 620)), ("[cR1]1o[cR1][cR1]c1", "furan's C2", (621, 622)),
        ("c1c[nX3]c2ccccc12", "indole's C3", (630, 586)), ("[nX3+0;R1]1c[nX2]cc1", "imidazole's N1", (603, 608, 609)),
    ):  # fmt: skip
        w.alkyl(title, ring_smarts, *names, hydrogen=607 if len(names) == 3 else None)
    for title, (carbon, ipso), rest in (
        ("2-phenylfuran", (776, 778), "o[cR1][cR1][cR1]"), ("3-phenylfuran", (777, 779), "[cR1]o[cR1][cR1]"),
        ("3-phenylpyrrole", (829, 830), "[cR1][nX3][cR1][cR1]"),
        ("4-phenylimidazole", (831, 832), "[nX2][cR1][nH1][cR1]"),
        ("2-phenylpyridine", (631, 632), "[nX2][cR1][cR1][cR1][cR1]"),
        ("3-phenylpyridine", (633, 634), "[cR1][nX2][cR1][cR1][cR1]"),
        ("4-phenylpyridine", (635, 636), "[cR1][cR1][nX2][cR1][cR1]"),
    ):  # fmt: skip
        lone = "[c;!$(c-a)]"
        w.group(f"a {title}'s inter-ring bond", f"{lone}1ccc{lone}[c:{ipso}]1-[c;!$(c:c-a):{carbon}]2{rest}2")


def organic() -> Templates:
    writer = Writer()
    for family in (
        _atoms_and_small_molecules, _hydrocarbons, _alcohols_and_ethers, _carbonyls, _other_nitrogen, _amides,
        _sulfur_phosphorus_silicon, _halogens, _heteroaromatics,
    ):  # fmt: skip
        family(writer)
    return {name: (text, list(dict.fromkeys(patterns))) for name, (text, patterns) in writer.templates.items()}


def ionic_liquids() -> Templates:
    w, imide = Writer(), f"{SULFONYL}[NX2-]S(=O)=O"
    w.add("P", "P of hexafluorophosphate", "[PX6;-;!$(P[!F]):1]")
    w.add("FP", "F of hexafluorophosphate", "[F:1][PX6;-;!$(P[!F])]")
    w.add("B", "Four-coordinate boron", "[BX4;!$(B[!F]):1]")
    w.add("FB", "F of tetrafluoroborate", "[F:1][BX4;!$(B[!F])]")
    w.add("Nbt", "N of a bis(sulfonyl)imide anion", "O=S(=O)[NX2-:1]S(=O)=O")
    w.add("Sbt", "S of a fluorinated sulfonylimide or triflate", "[F,$(C(F)(F)F)][SX4:1](=O)(=O)[O-,$([NX2-](S)S)]")
    w.add("Obt", "O of a bis(sulfonyl)imide anion", "[OX1:1]=[SX4](=O)[NX2-]S(=O)=O")
    w.add("Otf", "O of triflate", "[OX1:1]~[SX4](~[OX1])(~[OX1])C(F)(F)F")
    w.add(
        "Cbt", "CF3 carbon of a sulfonylimide or triflate", *(f"F[CX4:1](F)(F){s}" for s in (imide, f"{SULFONYL}[O-]"))
    )
    w.add(
        "Fbt",
        "CF3 fluorine of a sulfonylimide or triflate",
        *(f"[F:1][CX4](F)(F){s}" for s in (imide, f"{SULFONYL}[O-]")),
    )
    w.add("Fsi", "F on the sulfur of a sulfonylimide anion", f"[F:1]{imide}")
    nitrogen = "[nX3;$(n1([CX4])[cH1][nX3]([CX4])[cR1][cR1]1);$([n+]),$(nc[n+])]"
    w.add("NA", "N of a 1,3-dialkylimidazolium", nitrogen[:-1] + ":1]")
    w.add("CR", "C2 of a 1,3-dialkylimidazolium", f"{nitrogen}[cH1:1][nX3]")
    w.add("CW", "C4 or C5 of a 1,3-dialkylimidazolium", f"{nitrogen}[cH1:1]c")
    w.add("HA", "Ring H of a 1,3-dialkylimidazolium", f"[#1:1]c{nitrogen}")
    w.add("C1", "CH3 or CH2 on an imidazolium N", f"[CX4;H3,$([CH2][CX4]):1]{nitrogen}")
    w.add("H1", "H on a carbon bonded to an imidazolium N", f"[#1:1][CX4]{nitrogen}")
    w.add("C2", "Second CH2 of an imidazolium's side chain", f"C[CX4H2:1][CX4H2]{nitrogen}")
    w.add("CE", "CH3 of an imidazolium's ethyl group", f"[CX4H3:1][CX4H2]{nitrogen}")
    return w.templates


def long_hydrocarbons() -> Templates:
    w = Writer()
    plain = "[C;!$(C#*);!$(C[O-]);!$(Cn);!$(C[NX3]~C(~N)~N);!$(C1OC(=O)OC1);!$(C(=O)NC=O);!$(CNS(=O)=O)]"
    for group, carbon, rest in (
        ("CH3", "CX4H3", plain), ("CH2", "CX4H2;!r3", f"({plain}){plain}"), ("CH", "CX3H1", "([CX4])=[CX3]"),
    ):  # fmt: skip
        what = "an alkene's CH" if group == "CH" else f"a chain's {group}"
        w.add(f"lopls_{group}", f"Carbon of {what}", f"[{carbon}:1]{rest}")
        w.add(f"lopls_H{group}", f"H of {what}", f"[#1:1][{carbon}]{rest}")
    return w.templates
