"""Other simulation engines: write their inputs, run them, and compare."""
