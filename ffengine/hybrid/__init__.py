"""Models made of other models."""

from typing import TYPE_CHECKING, Any

from ffengine.hybrid.sum import Sum

if TYPE_CHECKING:
    from ffengine.hybrid.region import Region

__all__ = ["Region", "Sum"]


def __getattr__(name: str) -> Any:
    """Regions need RDKit, which is loaded only for them."""
    if name != "Region":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ffengine.hybrid.region import Region

    return Region
