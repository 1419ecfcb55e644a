"""A differentiable force-field engine."""
