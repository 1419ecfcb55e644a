"""The columns of the ReaxFF tables in ``ffield`` order: our name, SEAMM's name and the unit in files."""

from __future__ import annotations

from typing import NamedTuple


class ReaxFFColumn(NamedTuple):
    name: str
    frc_name: str
    unit: str = ""


def _columns(listing: str) -> tuple[ReaxFFColumn, ...]:
    return tuple(ReaxFFColumn(*item.split(":")) for item in listing.split())


COLUMNS = {
    "general": _columns("""
        p_boc1:Pboc,1  p_boc2:Pboc,2  p_coa2:Pcoa,2  p_trip4:Ptrip,4  p_trip3:Ptrip,3  k_c2:kc2:kcal/mol
        p_ovun6:Povun,6  p_trip2:Ptrip,2  p_ovun7:Povun,7  p_ovun8:Povun,8  p_trip1:Ptrip,1:kcal/mol
        taper_lower:Rtaper,lower:Å  taper_upper:Rtaper,upper:Å  unused_14:Pfe1  p_val6:Pval,7  p_lp1:Plp,1
        p_val9:Pval,9  p_val10:Pval,10  unused_19:not_used_1  p_pen2:Ppen,2  p_pen3:Ppen,3  p_pen4:Ppen,4
        unused_23:not_used_2  p_tor2:Ptor,2  p_tor3:Ptor,3  p_tor4:Ptor,4  unused_27:not_used_3  p_cot2:Pcot,2
        p_vdw1:PvdW,1  bond_order_cutoff:BO_cutoff  p_coa4:Pcoa,4  p_ovun4:Povun,4  p_ovun3:Povun,3  p_val8:Pval,8
        bond_softness:not_used_4  lg_scale:not_used_5  unused_37:not_used_6  triple_bond_flag:not_used_7
        p_coa3:Pcoa,3
    """),
    "atoms": _columns("""
        r_sigma:R0,alpha:Å  valency:Val  mass:m:Da  r_vdw:RvdW:Å
        d_vdw:Dij:kcal/mol  gamma:gamma:1/Å  r_pi:R0,pi:Å  valency_e:Val,e
        alpha:alpha  gamma_w:gamma,w:1/Å  valency_angle:Val,angle  p_ovun5:Povun,5:kcal/mol
        unused_13:not_used_1  chi:chi:eV  eta:eta:eV  hbond_role:Phbond
        r_pipi:R0,pi-pi:Å  p_lp2:Plp,2:kcal/mol  heat_increment:Hat:kcal/mol  p_boc4:Pboc,4
        p_boc3:Pboc,3  p_boc5:Pboc,5  softness_cutoff:C_i  unused_24:alpha_e
        p_ovun2:Povun,2  p_val3:Pval,3  unused_27:beta  valency_boc:Val,boc
        p_val5:Pval,5  r_core:Rcore,2:Å  e_core:Ecore,2:kcal/mol  a_core:Acore,2
    """),
    "bonds": _columns("""
        de_sigma:De,sigma:kcal/mol  de_pi:De,pi:kcal/mol  de_pipi:De,pi-pi:kcal/mol  p_be1:Pbe,1
        p_bo5:Pbo,5  correct_13:13_boc  p_bo6:Pbo,6  p_ovun1:Povun,1
        p_be2:Pbe,2  p_bo3:Pbo,3  p_bo4:Pbo,4  unused_12:not_used_1
        p_bo1:Pbo_1  p_bo2:Pbo,2  correct_overcoordination:ovc  unused_16:not_used_2
    """),
    "off_diagonal": _columns("""
        d_vdw:Dij:kcal/mol  r_vdw:RvdW:Å  alpha:alpha  r_sigma:R0,sigma:Å  r_pi:R0,pi:Å  r_pipi:R0,pi-pi:Å
    """),
    "angles": _columns("""
        theta0:Theta0:degree  p_val1:Pval,1:kcal/mol  p_val2:Pval,2  p_coa1:Pcoa,1:kcal/mol
        p_val7:Pval,7  p_pen1:Ppen,1:kcal/mol  p_val4:Pval,4
    """),
    "torsions": _columns("""
        v1:V1:kcal/mol  v2:V2:kcal/mol  v3:V3:kcal/mol  p_tor1:Ptor,1  p_cot1:Pcot,1:kcal/mol
        unused_6:not_used_1  unused_7:not_used_2
    """),
    "hydrogen_bonds": _columns("r_hb:Rhb:Å  p_hb1:Ehb:kcal/mol  p_hb2:Thb  p_hb3:Phb3"),
    "offsets": _columns("energy:energy:eV"),
    "low_gradient_atoms": _columns("c_lg:C_lg:kcal/mol*Å^6  r_lg:R_lg:Å"),
    "low_gradient_pairs": _columns("c_lg:C_lg:kcal/mol*Å^6"),
}

GENERAL = "reaxff_general_parameters"
REPEATED_ANGLES = "ffengine_reaxff_repeated_angles"
OFFSETS = "ffengine_energy_offsets"

# The .frc sections that hold each table. SEAMM sorts a table's columns by name and deals them out eight to a section.
SECTIONS = {
    "atoms": tuple(f"reaxff_atomic_parameters_{part}" for part in ("1-8", "9-16", "17-24", "25-32")),
    "bonds": ("reaxff_bond_parameters_1-8", "reaxff_bond_parameters_9-16"),
    "off_diagonal": ("reaxff_off-diagonal_parameters",),
    "angles": ("reaxff_angle_parameters",),
    "torsions": ("reaxff_torsion_parameters",),
    "hydrogen_bonds": ("reaxff_hydrogen-bond_parameters",),
    "offsets": (OFFSETS,),
    "low_gradient_atoms": ("ffengine_reaxff_low_gradient_atoms",),
    "low_gradient_pairs": ("ffengine_reaxff_low_gradient_pairs",),
}


def section_columns(table: str) -> dict[str, list[ReaxFFColumn]]:
    """The columns of each .frc section of a table, in file order."""
    ordered = sorted(COLUMNS[table], key=lambda column: column.frc_name)
    return {kind: ordered[8 * part : 8 * part + 8] for part, kind in enumerate(SECTIONS[table])}


def extra_general_name(position: int) -> str:
    """The .frc name of a general parameter beyond the standard 39, counted from 1."""
    return f"extra_{position}"
