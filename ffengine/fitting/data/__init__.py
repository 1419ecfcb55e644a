"""Reference data: reading it, looking it over, and splitting it."""
