"""Run torch formulas as fused machine code.

``@fused`` marks a function of tensors whose last axis runs over items (atoms, bonds, angles). On the CPU it is
traced once into a graph of scalar operations, gathers and scatters, which LLVM turns into vectorised loops. Its
derivatives of any order are graphs of the same kind. On other devices it runs as the torch code it is.
"""

from ffengine.core.fusion.function import compiles_for, eager, fused
from ffengine.core.fusion.tracing import Traced

__all__ = ["Traced", "compiles_for", "eager", "fused"]
