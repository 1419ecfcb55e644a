"""A program as LLVM assembly.

The function takes one table of 64-bit words: address, row stride and item stride (in elements) of each input, then
of each output; then, for each domain in ``domains``, its length, and the address and pitch of its buffers.
The last vector of a loop repeats the final item in its spare lanes, so no tensor is read or written past its end.
"""

from __future__ import annotations

from collections import Counter

from ffengine.core.fusion.graph import Node, Program
from ffengine.core.fusion.schedule import Loop, Write, plan
from ffengine.core.fusion.vectors import DECLARATIONS, LANES, REAL, Block, real

ENTRY_POINT = "fused"


class Assembly:
    def __init__(self, program: Program):
        self.program = program
        loops, self._buffers = plan(program)
        self.domains = sorted({program.graph.root(signature.domain) for signature in program.inputs})
        self.n_buffers: Counter[int] = Counter()
        self._slots: dict[Node, int] = {}
        for node, domain in self._buffers.items():
            self._slots[node] = self.n_buffers[domain]
            self.n_buffers[domain] += 1
        self._cleared: set[Node] = set()
        body = "\n".join(_LoopWriter(self, loop, f"l{number}").text for number, loop in enumerate(loops))
        self.text = (
            f"{DECLARATIONS}\ndeclare void @llvm.memset.p0.i64(ptr, i8, i64, i1)\n"
            f"define void @{ENTRY_POINT}(ptr %table) nounwind {{\n{body}\nret void\n}}\n"
        )

    def tensor_word(self, tensor: int) -> int:
        return 3 * tensor

    def domain_word(self, domain: int) -> int:
        return 3 * (len(self.program.inputs) + len(self.program.outputs) + self.domains.index(domain))

    def buffer_of(self, node: Node) -> tuple[int, int] | None:
        """The domain and slot of a node's buffer, if it has one."""
        return (self._buffers[node], self._slots[node]) if node in self._buffers else None

    def first_write_to(self, scatter: Node) -> bool:
        first = scatter not in self._cleared
        self._cleared.add(scatter)
        return first


class _LoopWriter:
    def __init__(self, assembly: Assembly, loop: Loop, name: str):
        self._assembly, self._before, self._body = assembly, Block(f"{name}.before"), Block(name)
        self._values: dict[Node, str] = {}
        body, first, length = self._body, f"%{name}.first", self._word(assembly.domain_word(loop.domain))
        self._first, last = first, self._before.emit(f"sub i64 {length}, 1")
        items = [body.emit(f"add i64 {first}, {lane}") for lane in range(LANES)]
        self._in_range = [body.emit(f"icmp slt i64 {item}, {length}") for item in items]
        self._items = [
            body.emit(f"select i1 {inside}, i64 {item}, i64 {last}")
            for inside, item in zip(self._in_range, items, strict=True)
        ]
        for node in loop.computed:
            self._values[node] = getattr(body, node.op)(*map(self._value, node.args))
            if assembly.buffer_of(node):
                body.lines.append(f"store {REAL} {self._values[node]}, ptr {self._in_buffer(node)}, align 8")
        for write in loop.writes:
            self._write(write)
        self.text = "\n".join(
            [
                f"br label %{name}.start\n{name}.start:",
                *self._before.lines,
                f"%{name}.any = icmp sgt i64 {length}, 0",
                f"br i1 %{name}.any, label %{name}.body, label %{name}.end\n{name}.body:",
                f"{first} = phi i64 [0, %{name}.start], [%{name}.next, %{name}.body]",
                *body.lines,
                f"%{name}.next = add i64 {first}, {LANES}\n%{name}.more = icmp slt i64 %{name}.next, {length}",
                f"br i1 %{name}.more, label %{name}.body, label %{name}.end\n{name}.end:",
            ]
        )

    def _word(self, word: int, kind: str = "i64") -> str:
        before = self._before
        value = before.emit(f"load i64, ptr {before.emit(f'getelementptr i64, ptr %table, i64 {word}')}")
        return before.emit(f"inttoptr i64 {value} to ptr") if kind == "ptr" else value

    def _row(self, address_word: int, row: int) -> str:
        offset = self._before.emit(f"mul i64 {self._word(address_word + 1)}, {row}")
        return self._before.emit(f"getelementptr double, ptr {self._word(address_word, 'ptr')}, i64 {offset}")

    def _buffer(self, node: Node) -> str:
        domain, slot = self._assembly.buffer_of(node)  # type: ignore[misc]
        return self._row(self._assembly.domain_word(domain) + 1, slot)

    def _in_buffer(self, node: Node) -> str:
        return self._body.emit(f"getelementptr double, ptr {self._buffer(node)}, i64 {self._first}")

    def _addresses(self, place: Node | tuple[int, int], items: list[str]) -> list[str]:
        """Where these items of a buffered node, an input node, or a (tensor, row) lie."""
        if isinstance(place, Node) and place.op != "input":
            start = self._buffer(place)
        else:
            tensor, row = place.payload if isinstance(place, Node) else place
            word = self._assembly.tensor_word(tensor)
            start, items = (
                self._row(word, row),
                [self._body.emit(f"mul i64 {k}, {self._word(word + 2)}") for k in items],
            )
        return [self._body.emit(f"getelementptr double, ptr {start}, i64 {item}") for item in items]

    def _indices(self, index: Node) -> list[str]:
        if index.op != "input" or not self._assembly.program.inputs[index.payload[0]].is_index:
            raise TypeError("the indices of a fused formula must be rows of its integer arguments")
        return [self._body.emit(f"load i64, ptr {address}") for address in self._addresses(index, self._items)]

    def _load(self, node: Node, items: list[str]) -> str:
        body, vector = self._body, "undef"
        is_index = node.op == "input" and self._assembly.program.inputs[node.payload[0]].is_index
        for lane, address in enumerate(self._addresses(node, items)):
            number = body.emit(f"load {'i64' if is_index else 'double'}, ptr {address}")
            number = body.emit(f"sitofp i64 {number} to double") if is_index else number
            vector = body.emit(f"insertelement {REAL} {vector}, double {number}, i32 {lane}")
        return vector

    def _value(self, node: Node) -> str:
        if node.op == "constant":
            return real(node.payload)
        if node.op == "input":
            return self._load(node, self._items)
        if node.op == "gather":
            return self._load(node.args[0], self._indices(node.args[1]))
        return self._values.get(node) or self._body.emit(f"load {REAL}, ptr {self._in_buffer(node)}, align 8")

    def _write(self, write: Write) -> None:
        body, vector, target = self._body, self._value(write.value), write.target
        if target is None:
            if write.value.op == "gather":  # anything else was stored where it was computed
                body.lines.append(f"store {REAL} {vector}, ptr {self._in_buffer(write.value)}, align 8")
            return
        lanes = [body.emit(f"extractelement {REAL} {vector}, i32 {lane}") for lane in range(LANES)]
        if not isinstance(target, Node):
            place = (len(self._assembly.program.inputs) + target[0], target[1])
            addresses = self._addresses(place, self._items)
            # In reverse, so that the final item comes from its own lane.
            body.lines += [f"store double {x}, ptr {at}" for x, at in zip(lanes, addresses, strict=True)][::-1]
            return
        assert write.index is not None
        domain = self._assembly.buffer_of(target)[0]  # type: ignore[index]
        word = self._assembly.domain_word(domain)
        if self._assembly.first_write_to(target):
            size = self._before.emit(f"mul i64 {self._word(word + 2)}, 8")
            self._before.lines.append(
                f"call void @llvm.memset.p0.i64(ptr {self._buffer(target)}, i8 0, i64 {size}, i1 0)"
            )
        items = [  # spare lanes add to the padding after the buffer's items
            body.emit(f"select i1 {inside}, i64 {index}, i64 {self._word(word)}")
            for inside, index in zip(self._in_range, self._indices(write.index), strict=True)
        ]
        for number, address in zip(lanes, self._addresses(target, items), strict=True):
            held = body.emit(f"load double, ptr {address}", reusable=False)
            body.lines.append(f"store double {body.emit(f'fadd double {held}, {number}')}, ptr {address}")
