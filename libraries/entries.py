"""What ships: one entry for each parameter file."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class CatalogueEntry:
    name: str
    form: str  # also the folder of its file
    elements: tuple[str, ...]
    description: str
    citation: str

    @property
    def path(self) -> Path:
        return Path(__file__).resolve().parent / self.form / f"{self.name}.frc"


def _reaxff(name: str, elements: str, description: str, citation: str) -> CatalogueEntry:
    return CatalogueEntry(name, "reaxff", tuple(elements.split()), description, citation)


def _opls(name: str, description: str, citation: str) -> CatalogueEntry:
    return CatalogueEntry(name, "oplsaa", _OPLS_ELEMENTS, description, citation)


_OPLS_ELEMENTS = ("H", "B", "C", "N", "O", "F", "Si", "P", "S", "Cl", "Br", "I")  # and noble gases and metal ions

ENTRIES = (
    _opls(
        "oplsaa",
        "OPLS-AA for organic molecules and ions, with CL&P's molecular ions and flexible SPC water",
        "Jorgensen, Maxwell and Tirado-Rives, J. Am. Chem. Soc. 118, 11225 (1996), doi:10.1021/ja9621760",
    ),
    _opls(
        "oplsaa-spce",
        "oplsaa with rigid SPC/E water",
        "Berendsen, Grigera and Straatsma, J. Phys. Chem. 91, 6269 (1987), doi:10.1021/j100308a038",
    ),
    _opls(
        "oplsaa-tip3p",
        "oplsaa with rigid TIP3P water",
        "Jorgensen, Chandrasekhar, Madura, Impey and Klein, J. Chem. Phys. 79, 926 (1983), doi:10.1063/1.445869",
    ),
    _opls(
        "oplsaa-1996",
        "oplsaa with the alkane and alcohol torsions of the first paper",
        "Jorgensen, Maxwell and Tirado-Rives, J. Am. Chem. Soc. 118, 11225 (1996), doi:10.1021/ja9621760",
    ),
    _opls(
        "lopls",
        "oplsaa with the L-OPLS values for long hydrocarbon chains",
        "Siu, Pluhackova and Böckmann, J. Chem. Theory Comput. 8, 1459 (2012), doi:10.1021/ct200908r",
    ),
    _opls(
        "clp",
        "CL&P for ionic liquids: oplsaa with CL&P's Li+, Na+, Cl- and Br-",
        "Canongia Lopes, Deschamps and Pádua, J. Phys. Chem. B 108, 2038 (2004), doi:10.1021/jp0362133",
    ),
    _reaxff(
        "CH_2018",
        "C H",
        "Hydrocarbons, without explicit charges",
        "Kanski, Maciazek, Postawa, van Duin, Ashraf and Garrison, J. Phys. Chem. Lett. 9, 359 (2018), "
        "doi:10.1021/acs.jpclett.7b03155",
    ),
    _reaxff(
        "CHLiOFSi_Yun_2017",
        "C H Li O F Si",
        "Electrolyte breakdown on silicon battery anodes",
        "Yun, Pai, Yeo, Lee, Kim and Han, J. Phys. Chem. Lett. 8, 2812 (2017), doi:10.1021/acs.jpclett.7b00898",
    ),
    _reaxff(
        "CHNO_HNS_2014",
        "C H N O",
        "Shocked hexanitrostilbene",
        "Shan, Wixom and Thompson, Proc. 15th International Detonation Symposium, 962 (2014), SAND2014-15518J",
    ),
    _reaxff(
        "CHNO_RDX_2003",
        "C H N O",
        "Nitramine explosives such as RDX",
        "Strachan, van Duin, Chakraborty, Dasgupta and Goddard, Phys. Rev. Lett. 91, 098301 (2003), "
        "doi:10.1103/PhysRevLett.91.098301",
    ),
    _reaxff(
        "CHNOFSClNiPt_FC_2013",
        "C H N O F S Cl Ni Pt",
        "Graphene with fluorine",
        "Singh, Srinivasan, Neek-Amal, Costamagna, van Duin and Peeters, Phys. Rev. B 87, 104114 (2013), "
        "doi:10.1103/PhysRevB.87.104114",
    ),
    _reaxff(
        "CHO_cho_2008",
        "C H O",
        "Combustion of hydrocarbons",
        "Chenoweth, van Duin and Goddard, J. Phys. Chem. A 112, 1040 (2008), doi:10.1021/jp709896w",
    ),
    _reaxff(
        "CHOFe_FeOH_2010",
        "C H O Fe",
        "Iron oxides and hydroxides in water",
        "Aryanpour, van Duin and Kubicki, J. Phys. Chem. A 114, 6298 (2010), doi:10.1021/jp101332k",
    ),
    _reaxff(
        "CHOV_VOH_2008",
        "C H O V",
        "Hydrocarbons reacting on vanadium oxide",
        "Chenoweth, van Duin, Persson, Cheng, Oxgaard and Goddard, J. Phys. Chem. C 112, 14645 (2008), "
        "doi:10.1021/jp802134x",
    ),
    _reaxff(
        "CLiSi_Guifo_2023",
        "C Li Si",
        "Lithium in silicon-carbon battery anodes",
        "Olou'ou Guifo, Mueller, D. van Duin, Talkhoncheh, A. van Duin, Henriques and Markus, "
        "J. Phys. Chem. C 127, 2818 (2023), doi:10.1021/acs.jpcc.2c07773",
    ),
    _reaxff(
        "HBNO_AB_2010",
        "H B N O",
        "Hydrogen release from ammonia borane, and its burning",
        "Weismiller, van Duin, Lee and Yetter, J. Phys. Chem. A 114, 5485 (2010), doi:10.1021/jp100136c",
    ),
    _reaxff(
        "HOAu_AuO_2010",
        "H O Au",
        "Gold and its oxides",
        "Keith, Fantauzzi, Jacob and van Duin, Phys. Rev. B 81, 235404 (2010), doi:10.1103/PhysRevB.81.235404; "
        "Joshi, van Duin and Jacob, J. Mater. Chem. 20, 10431 (2010), doi:10.1039/C0JM01556C",
    ),
    _reaxff(
        "HOZn_ZNOH_2010",
        "H O Zn",
        "Water on zinc oxide",
        "Raymand, van Duin, Spångberg, Goddard and Hermansson, Surf. Sci. 604, 741 (2010), "
        "doi:10.1016/j.susc.2009.12.012",
    ),
)
