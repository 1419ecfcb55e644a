"""The equivariant convolution of NequIP and MACE."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from xnn_ml.layers.constants import EMPTY, HasConstants
from xnn_ml.layers.contraction import Form
from xnn_ml.layers.graph import Graph
from xnn_ml.layers.irreps import Irrep, Irreps, starts, wigner_3j


class _Path(NamedTuple):
    output: Irrep
    source: int  # place in the inputs
    harmonic: Irrep
    channels: int


class _Group(NamedTuple):
    """The paths that have one number of channels, and so share a contraction."""

    form: Form
    channels: int
    sources: list[int]
    columns: list[int] | None  # of the radial weights; None for all
    outputs: list[int]
    sizes: list[int]  # components of each output


class Convolution(HasConstants):
    """mᵢ[path, k, c] = Σⱼ R[path, c](rᵢⱼ) Σₐᵦ C[a, b, k] xⱼ[a, c] Y[b](r̂ᵢⱼ), with C = √(2l + 1) × Wigner's 3j.

    A path couples an input with a harmonic into one of the ``wanted`` irreps. Radial weights are listed by input and
    harmonic, or by output if ``sorted_weights``. As in nequip and mace-torch.
    """

    def __init__(
        self,
        inputs: Irreps,
        harmonics: Sequence[Irrep],
        wanted: Collection[Irrep],
        *,
        sorted_weights: bool,
        older_signs: bool,
    ):
        super().__init__()
        self.inputs, self._older_signs = inputs, older_signs
        paths = [
            _Path(output, source, harmonic, channels)
            for source, (channels, irrep) in enumerate(inputs)
            for harmonic in harmonics
            for output in irrep.times(harmonic)
            if output in wanted
        ]
        self._paths = sorted(paths) if sorted_weights else paths
        self._runs = [list(run) for _, run in itertools.groupby(sorted(paths), lambda p: (p.output, p.channels))]
        self.outputs: Irreps = [(len(run) * run[0].channels, run[0].output) for run in self._runs]
        self.n_weights = sum(path.channels for path in paths)
        self.adopt({})

    def forward(
        self, features: Sequence[Tensor], harmonics: Tensor, radial: tuple[Tensor, Tensor], graph: Graph
    ) -> list[Tensor]:
        """``radial`` is the weights of the pairs, as two factors [pairs, hidden] and [hidden, weights]."""
        hidden, matrix = radial
        messages: dict[int, Tensor] = {}
        rows = graph.neighbour, None, graph.pair, graph.centre
        for group in self._groups:
            weights = hidden @ (matrix if group.columns is None else matrix[:, group.columns])
            sources = torch.cat([features[source] for source in group.sources], 1)
            operands = sources, harmonics, weights.unflatten(1, (-1, group.channels))
            summed = group.form(operands, rows, (graph.n_nodes, sum(group.sizes), group.channels))
            messages.update(zip(group.outputs, summed.split(group.sizes, 1), strict=True))
        return [messages[place].reshape(-1, irrep.dim, n) for place, (n, irrep) in enumerate(self.outputs)]

    def constants(self) -> dict[str, Tensor]:
        stored = {
            self._name(path): torch.tensor(self._coupling(path)) for path in self._paths if all(self._degrees(path))
        }
        return {"weight": EMPTY, "output_mask": torch.ones(sum(n * irrep.dim for n, irrep in self.outputs)), **stored}

    def adopt(self, constants: Mapping[str, Tensor]) -> None:
        self._groups = [self._group(n, constants) for n in dict.fromkeys(path.channels for path in self._paths)]

    def _degrees(self, path: _Path) -> tuple[int, int, int]:
        return self.inputs[path.source][1].degree, path.harmonic.degree, path.output.degree

    def _name(self, path: _Path) -> str:
        return "_compiled_main_left_right._w3j_{}_{}_{}".format(*self._degrees(path))

    def _coupling(self, path: _Path) -> np.ndarray:
        return wigner_3j(*self._degrees(path), self._older_signs)

    def _group(self, channels: int, constants: Mapping[str, Tensor]) -> _Group:
        paths = [path for path in self._paths if path.channels == channels]
        sources = sorted({path.source for path in paths})
        first_of_source = dict(zip(sources, starts(self.inputs[source][1] for source in sources), strict=False))
        outputs = [place for place, run in enumerate(self._runs) if run[0].channels == channels]
        coefficients, components = [], []
        sizes: list[int] = []
        for run in (self._runs[place] for place in outputs):
            for place, path in enumerate(run):  # laid out [component, path], so that paths join the channels
                stored = constants.get(self._name(path))
                coupling = self._coupling(path) if stored is None else stored.double().numpy()
                for a, b, k in np.argwhere(coupling):
                    coefficients.append(coupling[a, b, k] * math.sqrt(path.output.dim))
                    factors = first_of_source[path.source] + a, path.harmonic.degree**2 + b, paths.index(path)
                    components.append((*factors, sum(sizes) + k * len(run) + place))
            sizes.append(len(run) * run[0].output.dim)
        widths = [path.channels for path in self._paths]
        columns = None if paths == self._paths else np.flatnonzero(np.repeat(widths, widths) == channels).tolist()
        return _Group(Form(coefficients, components), channels, sources, columns, outputs, sizes)
