"""Targets, each of which gives weighted residuals of a model, and the objective that adds them."""
