"""A pair formula as LLVM assembly that sums it, and its gradient, over a list of blocks.

Sites are stored in *blocks* of four, [blocks, fields, 4], so a site meets several partners with no gather or scatter.
An entry of the list is a block's number, then four bits that say which of its sites are partners. The fields are x, y,
z and the formula's values going in, and ∂/∂x, ∂/∂y, ∂/∂z and the terms coming out; both sites get a pair's whole term.

The function's table holds the addresses of the row starts, the entries and the sites, the address and size of each
part's results, and then the first row of each part and the number of rows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ffengine.core.fusion.graph import Graph, Node, Output, Program, Signature, in_order
from ffengine.core.fusion.tracing import Traced
from ffengine.core.fusion.vectors import Block, Operand, Vectors

ENTRY_POINT = "pairs"
BLOCK = 4  # sites
ROW_MULTIPLE = 8  # of entries; rows are padded with entries that have no partners

PairFormula = Callable[[Any, Any, Any], Sequence[Any]]  # distance, and each site's values -> terms


def trace(formula: PairFormula, n_values: int) -> Program:
    """From the squared distance and the two sites' values to the terms, and the derivative of their sum."""
    graph = Graph()
    inputs = (Signature((), 0, False), *[Signature((n_values,), 0, False)] * 2)
    squared, first, second = (np.array(Program(graph, inputs, ()).rows_of_input(place)) for place in range(3))
    terms = formula(Traced(graph, squared[0]).sqrt(), Traced(graph, first), Traced(graph, second))
    output = Output((len(terms),), 0, tuple(term.nodes.item() for term in terms))
    return Program(graph, inputs, (output,)).with_gradient_of_sum([True, False, False])


class _Code(Block):
    def div(self, a: Operand, b: Operand) -> str:
        """By the reciprocal, which all divisions by one value share."""
        return self.mul(a, super().div(1.0, b))

    def at(self, kind: str, start: str, index: str | int) -> str:
        return self.emit(f"getelementptr {kind}, ptr {start}, i64 {index}")

    def load(self, kind: str, address: str) -> str:
        return self.emit(f"load {kind}, ptr {address}, align 4", reusable=False)

    def add_to(self, kind: str, address: str, value: str, op: str = "fadd") -> None:
        total = self.emit(f"{op} {kind} {self.load(kind, address)}, {value}")
        self.lines.append(f"store {kind} {total}, ptr {address}, align 4")

    def shuffled(self, kind: str, first: str, second: str, lanes: Sequence[int]) -> str:
        order = ", ".join(f"i32 {lane}" for lane in lanes)
        return self.emit(f"shufflevector {kind} {first}, {kind} {second}, <{len(lanes)} x i32> <{order}>")

    def joined(self, parts: list[str]) -> str:
        """The values of several blocks as one vector."""
        length = BLOCK
        while len(parts) > 1:
            kind, length = f"<{length} x {self.vectors.scalar}>", 2 * length
            parts = [self.shuffled(kind, parts[k], parts[k + 1], range(length)) for k in range(0, len(parts), 2)]
        return parts[0]


class PairAssembly:
    def __init__(self, program: Program, cutoff: float, width: int):
        self._vectors = vectors = Vectors(width, 1024 // width)  # four registers, whose work the processor overlaps
        self._scalar, self._n_blocks = vectors.scalar, vectors.lanes // BLOCK
        self._n_in, self._n_out = 3 + program.inputs[1].shape[0], 3 + len(program.outputs[0].rows)
        start, row, pairs, end = (_Code(name, vectors) for name in ("start", "row", "pairs", "end"))
        words = [start.load("i64", start.at("i64", "%table", word)) for word in range(5)]
        starts, self._entries, self._sites, results = (start.emit(f"inttoptr i64 {x} to ptr") for x in words[:4])
        self._results = start.at(self._scalar, results, start.emit(f"mul i64 {words[4]}, %part"))
        first_row, end_row = (start.load("i64", start.at("i64", start.at("i64", "%table", k), "%part")) for k in (5, 6))
        first, stop = (row.load("i64", row.at("i64", row.at("i64", starts, k), "%i")) for k in (0, 1))
        totals = self._pairs(pairs, program, self._own_fields(row), cutoff)
        self._finish_row(end, totals)
        sums = [f"%sum{k} = phi {row.type} [zeroinitializer, %row], [{x}, %pairs]" for k, x in enumerate(totals)]
        self.text = "\n".join(
            [
                vectors.declarations,
                f"declare {self._reduction}({self._scalar}, {row.type})",
                f"define void @{ENTRY_POINT}(i64 %address, i64 %loop, i64 %part, i64 %parts) nounwind {{",
                "start:\n%table = inttoptr i64 %address to ptr",
                *start.lines,
                f"br label %rows\nrows:\n%i = phi i64 [{first_row}, %start], [%next_i, %next]",
                f"%more_rows = icmp slt i64 %i, {end_row}\nbr i1 %more_rows, label %row, label %done\nrow:",
                *row.lines,
                f"%any = icmp slt i64 {first}, {stop}\nbr i1 %any, label %pairs, label %next",
                f"pairs:\n%k = phi i64 [{first}, %row], [%next_k, %pairs]",
                *sums,
                *pairs.lines,
                f"%next_k = add i64 %k, {self._n_blocks}\n%more = icmp slt i64 %next_k, {stop}",
                "br i1 %more, label %pairs, label %end\nend:",
                *end.lines,
                "br label %next\nnext:\n%next_i = add i64 %i, 1\nbr label %rows\ndone:\nret void\n}\n",
            ]
        )

    @property
    def _reduction(self) -> str:
        return f"{self._scalar} @llvm.vector.reduce.fadd.v{self._vectors.lanes}f{self._vectors.width}"

    def _field(self, code: _Code, array: str, n_fields: int, block: str, field: int) -> str:
        start = code.at(self._scalar, array, code.emit(f"mul i64 {block}, {BLOCK * n_fields}"))
        return code.at(self._scalar, start, BLOCK * field)

    def _own(self, code: _Code, array: str, n_fields: int, field: int) -> str:
        """The address of a field of the row's site."""
        block, lane = (code.emit(f"{op} i64 %i, {BLOCK}") for op in ("udiv", "urem"))
        return code.at(self._scalar, self._field(code, array, n_fields, block, field), lane)

    def _own_fields(self, code: _Code) -> list[str]:
        values = [code.load(self._scalar, self._own(code, self._sites, self._n_in, k)) for k in range(self._n_in)]
        vectors = [code.emit(f"insertelement {code.type} undef, {self._scalar} {value}, i32 0") for value in values]
        return [code.shuffled(code.type, vector, "undef", [0] * self._vectors.lanes) for vector in vectors]

    def _partners(self, code: _Code) -> tuple[list[str], str]:
        """The blocks of the next entries, and which lanes are partners."""
        vectors, address, kind = self._vectors, code.at("i32", self._entries, "%k"), f"<{self._n_blocks} x i32>"
        entries = [code.load("i32", code.at("i32", address, k)) for k in range(self._n_blocks)]
        blocks = [code.emit(f"zext i32 {code.emit(f'lshr i32 {entry}, {BLOCK}')} to i64") for entry in entries]
        spread = code.shuffled(kind, code.load(kind, address), "undef", [k // BLOCK for k in range(vectors.lanes)])
        bits = ", ".join(f"i32 {1 << lane % BLOCK}" for lane in range(vectors.lanes))
        own_bit = code.emit(f"and {vectors.of('i32')} {spread}, <{bits}>")
        return blocks, code.emit(f"icmp eq {vectors.of('i32')} {own_bit}, <{bits}>")

    def _pairs(self, code: _Code, program: Program, own: list[str], cutoff: float) -> list[str]:
        """Add one vector of pairs to the partners' results, and return the row's sums with it."""
        (blocks, listed), of_block = self._partners(code), f"<{BLOCK} x {self._scalar}>"
        theirs = [
            code.joined([code.load(of_block, self._field(code, self._sites, self._n_in, b, field)) for b in blocks])
            for field in range(self._n_in)
        ]
        x, y, z = offsets = [code.sub(theirs[axis], own[axis]) for axis in range(3)]
        squared = code.add(code.add(code.mul(x, x), code.mul(y, y)), code.mul(z, z))
        live = code.emit(f"and {self._vectors.of('i1')} {listed}, {code.compare('ole', squared, cutoff**2)}")
        inputs, values = ([squared], own[3:], theirs[3:]), dict[Node, Operand]()
        roots = [node for output in program.outputs for node in output.rows]
        for node in in_order(roots):
            if node.op in ("input", "constant"):
                values[node] = inputs[node.payload[0]][node.payload[1]] if node.op == "input" else node.payload
            else:
                values[node] = getattr(code, node.op)(*(values[arg] for arg in node.args))
        *terms, slope = (code.select(live, values[node], 0.0) for node in roots)
        results = [*(code.mul(code.add(slope, slope), offset) for offset in offsets), *terms]
        for place, block in enumerate(blocks):
            for field, result in enumerate(results):
                share = code.shuffled(code.type, result, "undef", range(BLOCK * place, BLOCK * (place + 1)))
                code.add_to(of_block, self._field(code, self._results, self._n_out, block, field), share)
        return [code.add(f"%sum{field}", result) for field, result in enumerate(results)]

    def _finish_row(self, code: _Code, totals: list[str]) -> None:
        for field, total in enumerate(totals):
            value = code.emit(f"call reassoc {self._reduction}({self._scalar} -0.0, {code.type} {total})")
            address = self._own(code, self._results, self._n_out, field)
            code.add_to(self._scalar, address, value, "fsub" if field < 3 else "fadd")
