"""Parameter files as typed tables: grammars, readers and writers."""
