"""Split a program into as few loops as its gathers and scatters allow."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache

from ffengine.core.fusion.graph import Node, Program, in_order

LEAVES = ("input", "constant", "gather", "scatter")  # read from memory by every loop that uses them


@dataclass(frozen=True)
class Write:
    """A value that must reach memory: added at ``index`` into the scatter ``target``, put into the output
    ``target`` = (tensor, row), or, without a target, kept for a gather."""

    value: Node
    domain: int
    target: Node | tuple[int, int] | None = None
    index: Node | None = None
    part: int = 0


@dataclass
class Loop:
    domain: int
    writes: list[Write]
    computed: list[Node] = field(default_factory=list)


def plan(program: Program) -> tuple[list[Loop], dict[Node, int]]:
    """The loops in order, and the domain of each node that needs a buffer."""
    loops, home = [], {}
    buffers: dict[Node, int] = {}
    for loop in _loops(program):
        loops.append(loop)
        for write in loop.writes:
            kept = write.value if write.target is None else write.target
            if isinstance(kept, Node):
                buffers[kept] = program.graph.root(kept.domain)  # type: ignore[arg-type]
        values = (write.value for write in loop.writes)
        for node in in_order(values, lambda node: () if node.op in LEAVES or node in home else node.args):
            if node in home:
                buffers[node] = loop.domain
            elif node.op not in LEAVES:
                loop.computed.append(node)
        home.update({node: loop for node in loop.computed if node.domain is not None})
    return loops, buffers


def _loops(program: Program) -> list[Loop]:
    """Start with the write that most others wait for, and take along every ready write of its domain."""
    root = program.graph.root
    final = [
        Write(node, root(output.domain), (tensor, row))
        for tensor, output in enumerate(program.outputs)
        for row, node in enumerate(output.rows)
    ]

    @cache
    def fill(node: Node) -> list[Write]:
        """The writes that put a node into memory."""
        if node.op == "scatter":
            parts = zip(node.args[::2], node.args[1::2], strict=True)
            return [Write(value, root(index.domain), node, index, k) for k, (value, index) in enumerate(parts)]  # type: ignore[arg-type]
        return [] if node.op == "input" else [Write(node, root(node.domain))]  # type: ignore[arg-type]

    waits_for: dict[Node, frozenset[Write]] = {}
    pending: list[Write] = []  # each after those it waits for
    for node in in_order(write.value for write in final):
        if node.op in ("gather", "scatter"):
            writes = fill(node.args[0] if node.op == "gather" else node)
            waits_for[node] = frozenset(writes)
            pending += writes
        else:
            waits_for[node] = frozenset().union(*(waits_for[arg] for arg in node.args))
    pending = list(dict.fromkeys(pending + final))
    urgency = dict.fromkeys(pending, 0)
    for write in reversed(pending):
        for earlier in waits_for[write.value]:
            urgency[earlier] = max(urgency[earlier], urgency[write] + 1)

    loops: list[Loop] = []
    done: set[Write] = set()
    while pending:
        ready = [write for write in pending if waits_for[write.value] <= done]
        domain = max(ready, key=urgency.__getitem__).domain
        loops.append(Loop(domain, [write for write in ready if write.domain == domain]))
        done.update(loops[-1].writes)
        pending = [write for write in pending if write not in done]
    return loops
