"""The architectures, by the names that commands and saved files use."""

from importlib import import_module
from typing import Any

from ffengine.parsers.errors import FFEngineError

MODELS = {
    "allegro": ("allegro", "Allegro"),
    "ani": ("ani", "ANI"),
    "bamboo": ("bamboo", "BAMBOO"),
    "cace": ("cace", "CACE"),
    "crystalformer": ("crystalformer", "Crystalformer"),
    "d3": ("d3", "D3"),
    "les": ("latent_ewald", "LatentEwald"),
    "mace": ("mace", "MACE"),
    "nequip": ("nequip", "NequIP"),
    "nequip-0.6": ("nequip", "OlderNequIP"),
    "physnet": ("physnet", "PhysNet"),
    "schnet": ("schnet", "SchNet"),
}


def model_class(name: str) -> Any:
    if name not in MODELS:
        raise FFEngineError(f"there is no model {name!r}; this release has {', '.join(MODELS)}")
    module, attribute = MODELS[name]
    return getattr(import_module(f"{__name__}.{module}"), attribute)
