"""A program as LLVM assembly.

The function takes one table of 64-bit words: address, row stride and item stride (in elements) of each input, then
of each output; then, for each domain in ``domains``, its length, and the address and pitch of its buffers; and last the
distance between the threads' copies of the buffers. Its other arguments are the loop to run (-1 for all), and which
part of how many. Parts after the first scatter into their own copies, which the caller then adds up.
The last vector of a loop repeats the final item in its spare lanes, so no tensor is read or written past its end.
"""

from __future__ import annotations

from collections import Counter

from ffengine.core.fusion.graph import Node, Program
from ffengine.core.fusion.schedule import Loop, Write, plan
from ffengine.core.fusion.vectors import Block, Vectors

ENTRY_POINT = "fused"
MOST_LANES = 8

_NARROW, _WIDE = Vectors(64, 4), Vectors(64, MOST_LANES)


class Assembly:
    def __init__(self, program: Program):
        self.program = program
        self.loops, self._buffers = plan(program)
        self.domains = sorted({program.graph.root(signature.domain) for signature in program.inputs})
        self.n_buffers: Counter[int] = Counter()
        self._slots: dict[Node, int] = {}
        for node, domain in self._buffers.items():
            self._slots[node] = self.n_buffers[domain]
            self.n_buffers[domain] += 1
        self._cleared: set[Node] = set()
        writers = [_LoopWriter(self, loop, number) for number, loop in enumerate(self.loops)]
        self.scatters = [list(writer.scatters) for writer in writers]  # the buffers that each loop adds to
        self.text = "\n".join(
            [
                _NARROW.declarations,
                _WIDE.declarations,
                "declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)",
                f"define void @{ENTRY_POINT}(i64 %address, i64 %loop, i64 %part, i64 %parts) nounwind {{",
                "%table = inttoptr i64 %address to ptr",
                "%all = icmp slt i64 %loop, 0\n%in_copy = icmp ne i64 %part, 0",
                *(writer.text for writer in writers),
                "ret void\n}\n",
            ]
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


def _vectors_for(loop: Loop) -> Vectors:
    """Two registers at once hide the wait for each exponential, unless the loop is too long for that many values."""
    n_slow = sum(node.op in ("exp", "log", "sigmoid") for node in loop.computed)
    return _WIDE if n_slow > 1 and len(loop.computed) < 100 and 0 < len(loop.writes) < 8 else _NARROW


class _LoopWriter:
    def __init__(self, assembly: Assembly, loop: Loop, number: int):
        name, vectors = f"l{number}", _vectors_for(loop)
        self._lanes, self._real = vectors.lanes, vectors.of("double")
        self._assembly, self._before, self._body = assembly, Block(f"{name}.before", vectors), Block(name, vectors)
        self._values: dict[Node, str] = {}
        self.scatters: dict[tuple[int, int], None] = {}
        body, first, length = self._body, f"%{name}.first", self._word(assembly.domain_word(loop.domain))
        start, end = (self._start_of(part, length) for part in ("%part", self._before.emit("add i64 %part, 1")))
        self._first, last = first, self._before.emit(f"sub i64 {end}, 1")
        items = [body.emit(f"add i64 {first}, {lane}") for lane in range(self._lanes)]
        self._in_range = [body.emit(f"icmp slt i64 {item}, {end}") for item in items]
        self._items = [
            body.emit(f"select i1 {inside}, i64 {item}, i64 {last}")
            for inside, item in zip(self._in_range, items, strict=True)
        ]
        for node in loop.computed:
            self._values[node] = getattr(body, node.op)(*map(self._value, node.args))
            if assembly.buffer_of(node):
                body.lines.append(f"store {self._real} {self._values[node]}, ptr {self._in_buffer(node)}, align 8")
        for write in loop.writes:
            self._write(write)
        self.text = "\n".join(
            [
                f"%{name}.asked = icmp eq i64 %loop, {number}\n%{name}.runs = or i1 %{name}.asked, %all",
                f"br i1 %{name}.runs, label %{name}.start, label %{name}.end\n{name}.start:",
                *self._before.lines,
                f"%{name}.any = icmp slt i64 {start}, {end}",
                f"br i1 %{name}.any, label %{name}.body, label %{name}.end\n{name}.body:",
                f"{first} = phi i64 [{start}, %{name}.start], [%{name}.next, %{name}.body]",
                *body.lines,
                f"%{name}.next = add i64 {first}, {self._lanes}\n%{name}.more = icmp slt i64 %{name}.next, {end}",
                f"br i1 %{name}.more, label %{name}.body, label %{name}.end\n{name}.end:",
            ]
        )

    def _start_of(self, part: str, length: str) -> str:
        """The first item of a part: the start of a vector, or the end of the loop."""
        emit = self._before.emit
        even = emit(f"udiv i64 {emit(f'mul i64 {length}, {part}')}, %parts")
        item = emit(f"and i64 {emit(f'add i64 {even}, {self._lanes - 1}')}, {-self._lanes}")
        return emit(f"select i1 {emit(f'icmp slt i64 {item}, {length}')}, i64 {item}, i64 {length}")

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
            vector = body.emit(f"insertelement {self._real} {vector}, double {number}, i32 {lane}")
        return vector

    def _value(self, node: Node) -> str:
        if node.op == "constant":
            return self._body.vectors.real(node.payload)
        if node.op == "input":
            return self._load(node, self._items)
        if node.op == "gather":
            return self._load(node.args[0], self._indices(node.args[1]))
        return self._values.get(node) or self._body.emit(f"load {self._real}, ptr {self._in_buffer(node)}, align 8")

    def _write(self, write: Write) -> None:
        body, vector, target = self._body, self._value(write.value), write.target
        if target is None:
            if write.value.op == "gather":  # anything else was stored where it was computed
                body.lines.append(f"store {self._real} {vector}, ptr {self._in_buffer(write.value)}, align 8")
            return
        lanes = [body.emit(f"extractelement {self._real} {vector}, i32 {lane}") for lane in range(self._lanes)]
        if not isinstance(target, Node):
            place = (len(self._assembly.program.inputs) + target[0], target[1])
            addresses = self._addresses(place, self._items)
            # In reverse, so that the final item comes from its own lane.
            body.lines += [f"store double {x}, ptr {at}" for x, at in zip(lanes, addresses, strict=True)][::-1]
            return
        assert write.index is not None
        self._scatter(lanes, write.index, target)

    def _scatter(self, lanes: list[str], index: Node, target: Node) -> None:
        body, before, assembly = self._body, self._before, self._assembly
        buffer = assembly.buffer_of(target)
        assert buffer is not None
        word, copies_word = assembly.domain_word(buffer[0]), assembly.domain_word(assembly.domains[-1]) + 3
        offset = before.emit(f"mul i64 %part, {self._word(copies_word)}")
        start = before.emit(f"getelementptr double, ptr {self._buffer(target)}, i64 {offset}")
        if buffer not in self.scatters:
            self.scatters[buffer], size = None, before.emit(f"mul i64 {self._word(word + 2)}, 8")
            size = size if assembly.first_write_to(target) else before.emit(f"select i1 %in_copy, i64 {size}, i64 0")
            before.lines.append(f"call void @llvm.memset.p0.i64(ptr {start}, i8 0, i64 {size}, i1 0)")
        for number, inside, item in zip(lanes, self._in_range, self._indices(index), strict=True):
            item = body.emit(f"select i1 {inside}, i64 {item}, i64 {self._word(word)}")  # or the buffer's padding
            address = body.emit(f"getelementptr double, ptr {start}, i64 {item}")
            held = body.emit(f"load double, ptr {address}", reusable=False)
            body.lines.append(f"store double {body.emit(f'fadd double {held}, {number}')}, ptr {address}")
