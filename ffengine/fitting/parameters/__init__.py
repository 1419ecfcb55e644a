"""What a fit may change, as one vector."""
