"""Parameter files as typed tables: grammars, readers and writers."""

from ffengine.parsers.library import Entry, Library
from ffengine.parsers.reading import read_library
from ffengine.parsers.tables import ParameterTable

__all__ = ["Entry", "Library", "ParameterTable", "read_library"]
