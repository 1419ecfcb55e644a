"""Optimisers, the loop that runs any of them, and its checkpoint."""
