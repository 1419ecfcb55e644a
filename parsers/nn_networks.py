"""The networks of a ReaxFF-nn library as tables: a row for each element or pair, a column for each weight."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ffengine.parsers.model import Key
from ffengine.parsers.nn_document import Members
from ffengine.parsers.tables import ParameterTable

MAX_WIDTH, MAX_DEPTH, MAX_MESSAGES = 256, 16, 16
_MESSAGE_INPUTS = {1: 7, 3: 3}
_SUPPORTED = {"BOFunction": (0,), "MessageFunction": tuple(_MESSAGE_INPUTS), "EnergyFunction": (0, 1, 2, 3)}


class Shape(NamedTuple):
    """A stack of sigmoid layers. A row holds each layer's matrix, [inputs, outputs], and then its biases."""

    prefix: str  # of its arrays in the document
    widths: tuple[int, ...]  # inputs, each hidden layer, outputs
    per_pair: bool = True

    @classmethod
    def of(cls, prefix: str, layers: Sequence[int], inputs: int, outputs: int, per_pair: bool = True) -> Shape:
        """``layers`` are as in the document: the width, and how many hidden layers follow the first."""
        return cls(prefix, (inputs, *[layers[0]] * (layers[1] + 1), outputs), per_pair)

    @property
    def sizes(self) -> list[int]:
        return [size for inputs, outputs in pairwise(self.widths) for size in (inputs * outputs, outputs)]

    @property
    def columns(self) -> Iterator[str]:
        for layer, (inputs, outputs) in enumerate(pairwise(self.widths)):
            yield from (f"w{layer}_{i}_{o}" for i in range(inputs) for o in range(outputs))
            yield from (f"b{layer}_{o}" for o in range(outputs))

    def arrays(self, key: Key) -> dict[str, tuple[tuple[int, ...], np.ndarray]]:
        """The document's arrays for one row: the shape of each, and the columns that fill it."""
        inputs, width, *repeats, outputs = self.widths
        first, first_bias, *inner, last, last_bias = np.split(np.arange(sum(self.sizes)), np.cumsum(self.sizes)[:-1])
        parts: dict[str, tuple[tuple[int, ...], Any]] = {
            "wi": ((inputs, width), first), "bi": ((width,), first_bias),
            "w": ((len(repeats), width, width), inner[::2]), "b": ((len(repeats), width), inner[1::2]),
            "wo": ((width, outputs), last), "bo": ((outputs,), last_bias),
        }  # fmt: skip
        return {
            f"{self.prefix}{part}_{'-'.join(key)}": (shape, np.array(columns, int).ravel())
            for part, (shape, columns) in parts.items()
        }


class Functions(NamedTuple):
    """Which of I-ReaxFF's forms a library uses, by its numbers. A library without networks has all zero."""

    message: int = 0
    energy: int = 0
    n_messages: int = 0


def read_functions(document: Members) -> Functions:
    if not document.values.get("m"):
        return Functions()
    message, energy = (document.count(name, 99) for name in ("MessageFunction", "EnergyFunction"))
    return Functions(message, energy, document.count("messages", MAX_MESSAGES))


def unsupported_variant(document: Members, functions: Functions) -> str | None:
    """What the library uses that ffengine does not evaluate, if anything."""
    if not document.values.get("m"):
        return None
    supported = _SUPPORTED | ({"VdwFunction": (1,)} if "vdw_layer" in document else {})
    for name, known in supported.items():
        if (number := document.count(name, 99)) not in known:
            return f"{name} {number} (ffengine has {name} {', '.join(map(str, known))})"
    prefixes = {name.partition("_")[0] for name in document.child("m").values}
    if "f1wi" in prefixes and "fmwi" not in prefixes:
        return f'an early form of MessageFunction {functions.message}, with "f1" networks in place of "fm"'
    return None


def read_shapes(document: Members, functions: Functions) -> dict[str, Shape]:
    """The networks in use, by the name of their table."""

    def shape(prefix: str, layers: str, inputs: int, outputs: int, per_pair: bool = True) -> Shape:
        width, repeats = document.array(layers, (2,))
        if width not in range(1, MAX_WIDTH + 1) or repeats not in range(MAX_DEPTH + 1):
            cause = f'"{layers}" must give a width up to {MAX_WIDTH} and up to {MAX_DEPTH} more layers; correct it'
            raise document.error(layers, cause)
        return Shape.of(prefix, (int(width), int(repeats)), inputs, outputs, per_pair)

    if not functions.message:
        return {}
    shapes = {"message_network": shape("fm", "mf_layer", _MESSAGE_INPUTS[functions.message], 3, per_pair=False)}
    if functions.energy:
        shapes["bond_energy_network"] = shape("fe", "be_layer", 3, 1)
    if "vdw_layer" in document:
        shapes["van_der_waals_network"] = shape("fv", "vdw_layer", 1, 1)
    return shapes


def read_table(weights: Members, shape: Shape, keys: Sequence[Key]) -> ParameterTable:
    rows = []
    for key in keys:
        arrays, values = shape.arrays(key), np.empty(sum(shape.sizes))
        for name, (dimensions, columns) in arrays.items():
            values[columns] = weights.array(name, dimensions).ravel()
        rows.append((key, values.tolist(), weights.source(next(iter(arrays)))))
    return ParameterTable.from_rows(list(shape.columns), [""] * sum(shape.sizes), rows)


def row_members(shape: Shape, key: Key, values: np.ndarray) -> dict[str, Any]:
    return {name: values[columns].reshape(size).tolist() for name, (size, columns) in shape.arrays(key).items()}
