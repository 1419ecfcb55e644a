"""Models made of other models."""

from ffengine.hybrid.sum import Sum

__all__ = ["Sum"]
