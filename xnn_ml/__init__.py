"""Neural potentials for ffengine. Names are imported on first use."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xnn_ml.models.allegro import Allegro
    from xnn_ml.models.ani import ANI
    from xnn_ml.models.bamboo import BAMBOO
    from xnn_ml.models.cace import CACE
    from xnn_ml.models.crystalformer import Crystalformer
    from xnn_ml.models.d3 import D3
    from xnn_ml.models.latent_ewald import LatentEwald
    from xnn_ml.models.mace import MACE
    from xnn_ml.models.nequip import NequIP
    from xnn_ml.models.physnet import PhysNet
    from xnn_ml.models.schnet import SchNet
    from xnn_ml.potential import NeuralPotential
    from xnn_ml.transplant import from_upstream

__all__ = [
    "ANI",
    "BAMBOO",
    "CACE",
    "D3",
    "MACE",
    "Allegro",
    "Crystalformer",
    "LatentEwald",
    "NequIP",
    "NeuralPotential",
    "PhysNet",
    "SchNet",
    "from_upstream",
]

# Large structures otherwise spend half their time in page faults. Torch reads this when it makes its first tensor.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'xnn_ml' has no attribute {name!r}")
    homes = {"LatentEwald": "models.latent_ewald", "NeuralPotential": "potential", "from_upstream": "transplant"}
    home = homes.get(name, f"models.{name.lower()}")
    return getattr(import_module(f"xnn_ml.{home}"), name)


def __dir__() -> list[str]:
    return __all__
