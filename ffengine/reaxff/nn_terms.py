"""The neural parts of ReaxFF-nn. Bond orders are stacked as σ, π and ππ, [3, bonds].

A ``Network`` maps [inputs, n] to [outputs, n] with the weights of each item's element or pair. The forms, and their
numbers, are those of I-ReaxFF (Guo et al.), as xnn documents them.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ffengine.core.geometry import add_at, take
from ffengine.reaxff.conventions import NN_LEAST_BOND_ORDER

Network = Callable[[Tensor], Tensor]


def sums_at_ends(parts: Tensor, bonded: Tensor, per_atom: Tensor) -> Tensor:
    """The sums of [k, bonds] over the bonds of each bond's two atoms, [k, 2, bonds]."""
    return take(torch.stack([add_at(part, bonded, per_atom) for part in parts]), bonded)


def pass_message(parts: Tensor, others: Tensor, network: Network) -> Tensor:
    """BO ← BO F_i F_j for each of σ, π and ππ, where F_i is the network of atom i, given both ends of every bond.

    ``others`` are the sums over each end's other bonds. With one of them, Δ, F_i = f(Δ_i, BO, Δ_j) (MessageFunction 3).
    With three, F_i = f(Δσ_j, Δπ_j, Δππ_j, BO, Δππ_i, Δπ_i, Δσ_i) (MessageFunction 1).
    """
    own, far, order = others, others.flip(1), parts.sum(0).expand(1, 2, -1)
    inputs = torch.cat([own, order, far] if len(others) == 1 else [far, order, own.flip(0)])
    first, second = network(inputs.flatten(1)).unflatten(1, (2, parts.shape[1])).unbind(1)
    return parts * first * second


def neural_bond_energy(parts: Tensor, de_sigma: Tensor, network: Network, function: int) -> Tensor:
    """E = −De f(BO_σ, BO_π, BO_ππ) (EnergyFunction 1), the same of the negated orders (2), or −De BO f (3)."""
    order = parts.sum(0)
    weight = order if function == 3 else order >= NN_LEAST_BOND_ORDER
    return -de_sigma * weight * network(-parts if function == 2 else parts)[0]
