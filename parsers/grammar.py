"""Loading of the Lark grammars beside this file."""

from __future__ import annotations

from functools import cache
from importlib.resources import files

from lark import Lark, Transformer


@cache
def parser(name: str, transformer: type[Transformer] | None = None) -> Lark:
    """The LALR parser of ``name.lark``, which applies the transformer as it goes."""
    grammar = files("ffengine.parsers").joinpath(f"{name}.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", transformer=transformer() if transformer else None)
