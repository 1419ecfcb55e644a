"""ReaxFF, with the conventions of LAMMPS's ``pair_style reaxff`` and its charge fixes, and ReaxFF-nn,
with those of I-ReaxFF, in the ``nn_`` modules.

The equations and their symbols are those of the Supporting Information of Chenoweth, van Duin and Goddard,
J. Phys. Chem. A 112, 1040 (2008), cited in this package as "CvG". Energies are in eV and distances in Å.
"""

from ffengine.reaxff.model import ReaxFF

__all__ = ["ReaxFF"]
