"""Expression graphs over arrays, and their reverse-mode derivatives.

A node holds one number for each item of its *domain*. Domains are named after an input that has their length.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

_FOLDED = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """``op`` is one of: input, constant; add, sub, mul, div, neg, sqrt, exp, log, sigmoid, erfc, atan2, trunc, detach;
    choose(a, b, x, y), which is x where a < b, else y; gather(source, index); scatter(value, index, value, ...)."""

    op: str
    args: tuple[Node, ...]
    domain: int | None  # None for a constant
    payload: Any = None  # a constant's value, or an input's (tensor, row)

    def equals(self, value: float) -> bool:
        return self.op == "constant" and self.payload == value


class Graph:
    """Makes nodes, sharing equal ones and dropping trivial arithmetic."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[Any, ...], Node] = {}
        self._same_domain: dict[int, int] = {}

    def root(self, domain: int) -> int:
        while domain in self._same_domain:
            domain = self._same_domain[domain]
        return domain

    def join(self, nodes: Iterable[Node]) -> int | None:
        """The domain of nodes that meet item by item, and so must have one length."""
        roots = sorted({self.root(node.domain) for node in nodes if node.domain is not None})
        if not roots:
            return None
        self._same_domain.update(dict.fromkeys(roots[1:], roots[0]))
        return roots[0]

    def _node(self, op: str, args: tuple[Node, ...], domain: int | None, payload: Any = None) -> Node:
        key = (op, args, payload, domain if op in ("input", "scatter") else None)
        return self._nodes.setdefault(key, Node(op, args, domain, payload))

    def input(self, tensor: int, row: int, domain: int) -> Node:
        return self._node("input", (), domain, (tensor, row))

    def constant(self, value: float) -> Node:
        return self._node("constant", (), None, float(value))

    def apply(self, op: str, *operands: Node | float) -> Node:
        args = tuple(x if isinstance(x, Node) else self.constant(x) for x in operands)
        domain = self.join(args)
        return self._simplified(op, args) or self._node(op, args, domain)

    def _simplified(self, op: str, args: tuple[Node, ...]) -> Node | None:
        a, b = args[0], args[-1]
        if op in _FOLDED and a.op == b.op == "constant":
            return self.constant(_FOLDED[op](a.payload, b.payload))
        if (op in ("add", "sub") and b.equals(0)) or (op in ("mul", "div") and b.equals(1)):
            return a
        if (op == "add" and a.equals(0)) or (op == "mul" and a.equals(1)):
            return b
        if op == "div" and b.op == "constant":
            return self.apply("mul", a, 1 / b.payload)
        if op == "neg" and a.op == "neg":
            return a.args[0]
        return None

    def gather(self, source: Node, index: Node) -> Node:
        return source if source.op == "constant" else self._node("gather", (source, index), index.domain)

    def scatter(self, parts: Sequence[tuple[Node, Node]], domain: int | None) -> Node:
        """Sums, over ``domain``, of each (value, index)."""
        for part in parts:
            self.join(part)
        return self._node("scatter", tuple(node for part in parts for node in part), domain)


class Signature(NamedTuple):
    """A tensor that a program reads: its leading shape, () or (rows,), its domain, and whether it holds indices."""

    shape: tuple[int, ...]
    domain: int
    is_index: bool


class Output(NamedTuple):
    shape: tuple[int, ...]
    domain: int
    rows: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Program:
    graph: Graph
    inputs: tuple[Signature, ...]
    outputs: tuple[Output, ...]

    def rows_of_input(self, tensor: int) -> list[Node]:
        shape, domain, _ = self.inputs[tensor]
        return [self.graph.input(tensor, row, domain) for row in range(shape[0] if shape else 1)]

    def backward(self, given: Sequence[bool], wanted: Sequence[bool]) -> Program:
        """From these inputs and the gradients of ``given`` outputs to the gradients of ``wanted`` inputs."""
        graph, outputs = self.graph, [output for output, known in zip(self.outputs, given, strict=True) if known]
        inputs = self.inputs + tuple(Signature(output.shape, output.domain, False) for output in outputs)
        extended = Program(graph, inputs, ())
        seeds = [
            seed
            for tensor, output in enumerate(outputs, start=len(self.inputs))
            for seed in zip(output.rows, extended.rows_of_input(tensor), strict=True)
        ]
        return Program(graph, inputs, self._input_gradients(seeds, wanted))

    def with_gradient_of_sum(self, wanted: Sequence[bool]) -> Program:
        """The program that gives these outputs, and then the gradients of their sum."""
        seeds = [(node, self.graph.constant(1)) for output in self.outputs for node in output.rows]
        return Program(self.graph, self.inputs, self.outputs + self._input_gradients(seeds, wanted))

    def _input_gradients(self, seeds: list[tuple[Node, Node]], wanted: Sequence[bool]) -> tuple[Output, ...]:
        variables = {tensor: self.rows_of_input(tensor) for tensor, needed in enumerate(wanted) if needed}
        gradient = _gradients(self.graph, seeds, {node for rows in variables.values() for node in rows})
        zero = self.graph.constant(0)
        return tuple(
            Output(*self.inputs[tensor][:2], tuple(gradient.get(node, zero) for node in rows))
            for tensor, rows in variables.items()
        )


def in_order(roots: Iterable[Node], expand: Callable[[Node], Iterable[Node]] = lambda node: node.args) -> list[Node]:
    """The roots and all they depend on, each after its arguments."""
    done: dict[Node, None] = {}
    stack = [(node, False) for node in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            done[node] = None
        elif node not in done:
            stack.append((node, True))
            stack.extend((arg, False) for arg in expand(node))
    return list(done)


def _gradients(graph: Graph, seeds: list[tuple[Node, Node]], variables: set[Node]) -> dict[Node, Node]:
    nodes, active = in_order(node for node, _ in seeds), set(variables)
    for node in nodes:
        if any(node.args[place] in active for place in _differentiable_places(node)):
            active.add(node)
    local: dict[Node, list[Node]] = {}
    scattered: dict[Node, list[tuple[Node, Node]]] = {}
    for node, seed in seeds:
        local.setdefault(node, []).append(seed)
    gradient: dict[Node, Node] = {}
    for node in reversed(nodes):
        if node not in active or not (node in local or node in scattered):
            continue
        total = graph.scatter(scattered[node], node.domain) if node in scattered else graph.constant(0)
        for part in local.get(node, ()):
            total = graph.apply("add", total, part)
        gradient[node] = total
        for place in _differentiable_places(node):
            if (arg := node.args[place]) not in active:
                continue
            if node.op == "gather":
                scattered.setdefault(arg, []).append((total, node.args[1]))
            else:
                local.setdefault(arg, []).append(_chain_rule(graph, node, place, total))
    return gradient


def _differentiable_places(node: Node) -> range:
    if node.op in ("detach", "trunc"):
        return range(0)
    return (
        range(2, 4) if node.op == "choose" else range(0, len(node.args), 2 if node.op in ("gather", "scatter") else 1)
    )


def _chain_rule(graph: Graph, node: Node, place: int, g: Node) -> Node:
    """What the gradient ``g`` of a node adds to the gradient of its argument at ``place``."""
    op, a, b = graph.apply, node.args[0], node.args[-1]
    match node.op, place:
        case ("add", _) | ("sub", 0):
            return g
        case ("sub", 1) | ("neg", _):
            return op("neg", g)
        case "mul", _:
            return op("mul", g, node.args[1 - place])
        case ("div", 0) | ("log", _):
            return op("div", g, b)
        case "div", 1:
            return op("neg", op("mul", op("div", g, b), node))
        case "exp", _:
            return op("mul", g, node)
        case "sqrt", _:
            return op("div", op("mul", g, 0.5), node)
        case "sigmoid", _:
            return op("mul", g, op("mul", node, op("sub", 1, node)))
        case "erfc", _:
            return op("mul", op("mul", g, -2 / math.sqrt(math.pi)), op("exp", op("neg", op("mul", a, a))))
        case "atan2", _:
            scaled = op("div", g, op("add", op("mul", a, a), op("mul", b, b)))
            return op("mul", scaled, op("neg", a) if place else b)
        case "choose", _:
            return op("choose", *node.args[:2], *((g, 0.0) if place == 2 else (0.0, g)))
        case "scatter", _:
            return graph.gather(g, node.args[place + 1])
    raise NotImplementedError(f"the derivative of {node.op}")
