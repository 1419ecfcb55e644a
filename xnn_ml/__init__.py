"""Neural potentials for ffengine. Names are imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xnn_ml.models.allegro import Allegro
    from xnn_ml.models.ani import ANI
    from xnn_ml.models.bamboo import BAMBOO
    from xnn_ml.models.mace import MACE
    from xnn_ml.models.nequip import NequIP
    from xnn_ml.potential import NeuralPotential
    from xnn_ml.transplant import from_upstream

__all__ = ["ANI", "BAMBOO", "MACE", "Allegro", "NequIP", "NeuralPotential", "from_upstream"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'xnn_ml' has no attribute {name!r}")
    home = {"NeuralPotential": "potential", "from_upstream": "transplant"}.get(name, f"models.{name.lower()}")
    return getattr(import_module(f"xnn_ml.{home}"), name)


def __dir__() -> list[str]:
    return __all__
