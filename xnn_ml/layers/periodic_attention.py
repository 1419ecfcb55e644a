"""Infinitely connected attention: each atom attends to every atom of the crystal, with a Gaussian decay."""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ffengine.core.compiled import to_array, to_tensor
from xnn_ml.layers.contraction import Form
from xnn_ml.layers.fourier import fourier_bias
from xnn_ml.layers.lattice import Lattice, Pairs

if TYPE_CHECKING:
    from xnn_ml.models.crystalformer import CrystalformerSettings

_LOG2_E = math.log2(math.e)  # exp2 is several times as fast as exp where it underflows
_LEAST_TOLERANCE = 1e-17
_COPY, _PRODUCT = Form.of_products([(0, 0)]), Form.of_products([(0, 0, 0)])


class Images(NamedTuple):
    """The images that contribute to some pairs. Tensors with heads are [rows, 1, heads]."""

    pair: Tensor
    centre: Tensor
    distances: Tensor
    farthest: float
    weights: Tensor  # exp(−λr²) over that of the pair's nearest image
    sums: Tensor  # of the weights, by pair
    bias: Tensor  # α = ln Σ exp(−λr²), by pair


class PeriodicAttention(nn.Module):
    """yᵢ = Σⱼₙ softmax(qᵢ·kⱼ/√p − λᵢ r²ᵢⱼₙ) (vⱼ + P G(rᵢⱼₙ)), over atoms j and lattice images n, for each head.

    The decay λ is a function of the query, and G is a row of Gaussians. Taniai et al., ICLR 2024.
    """

    gauss_scale: Tensor

    def __init__(self, config: CrystalformerSettings, layer: int, gain: float):
        super().__init__()
        dim, self._config, self._n_heads = config.model_dim, config, config.head_num
        self._n_real = config.head_num // 2 if config.domain == "multihead" else config.head_num
        self._radius, self._wide = (x[layer % len(x)] for x in (config.scale_real, config.scale_reci))
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (xavier(dim, dim, x) for x in (1.0, 1.0, gain))
        self.in_proj_bias = nn.Parameter(torch.zeros(3 * dim, dtype=torch.float64))
        self.lattice_pos_weights = nn.Parameter(torch.randn(dim, dtype=torch.float64) * (dim / self._n_heads) ** -0.5)
        self.out_proj = xavier_linear(dim, dim, gain)
        self.register_buffer("gauss_scale", torch.zeros(2, dtype=torch.float64))
        if count := config.value_pe_dist_real:
            self.pe_dist_proj = nn.Parameter(xavier(dim, count, count**-0.5).data.view(1, self._n_heads, -1, count))
            most = config.value_pe_dist_max
            self._spacing = (most if most > 0 else -most * self._radius) / count
        # The heads are the channels of these contractions, and the entries of a head their components.
        self._scores = Form.of_products([(k, k, 0) for k in range(dim // self._n_heads)])
        self._mean = self._scores.swapped(0)

    def forward(self, x: Tensor, lattice: Lattice, tolerance: float) -> Tensor:
        """Images whose weight is under ``tolerance`` times that of the strongest, in every head, are skipped."""
        query, key, value = self.projections(x)
        decay, wide_decay = self.decays(query)
        query, cut = query * query.shape[1] ** -0.5, -math.log(tolerance) if tolerance else math.inf
        finite_cut, wide_bias, done, parts = min(cut, -math.log(_LEAST_TOLERANCE)), None, 0, []
        cut = finite_cut if self._config.lattice_range is None else cut
        if wide_decay is not None:
            wide_bias = fourier_bias(lattice, wide_decay, self._config.lattice_range, finite_cut + 5)[:, None]
        for pairs in lattice.pairs(lambda: _reach(query, key, decay, cut)):
            own = None if wide_bias is None else wide_bias[done : (done := done + len(pairs.centre))]
            attention, images = self.attend(query[pairs.centres], key, decay[pairs.centres], own, pairs, cut)
            n_centres, rows = len(query[pairs.centres]), (to_tensor(pairs.neighbour, x), to_tensor(pairs.centre, x))
            mean = self._mean((attention, value), (None, *rows), (n_centres, *value.shape[1:])).mT
            if self._config.encodes_values:
                shares = attention[..., : self._n_real] / images.sums
                encoded = self.encoding(shares, images, images.centre, n_centres, finite_cut)
                mean = mean + functional.pad(encoded, (0, 0, 0, self._n_heads - self._n_real))
            parts.append(mean.flatten(1))
        return self.out_proj(torch.cat(parts))

    def projections(self, x: Tensor) -> Tensor:
        """Queries, keys and values: [3, atoms, p, heads]."""
        weight = torch.cat([self.q_proj_weight, self.k_proj_weight, self.v_proj_weight])
        projected = functional.linear(x, weight, self.in_proj_bias).unflatten(1, (3, self._n_heads, -1))
        return projected.permute(1, 0, 3, 2).contiguous()

    def decays(self, query: Tensor) -> tuple[Tensor, Tensor | None]:
        """λ = ρ/2r₀² of the real-space heads, [atoms, 1, heads], and γ = ρr̄²/2 of the others, [atoms, heads].

        ρ = (1 − b) ELU(cs/(1 − b)) + 1, where s is a projection of the query, standardised on the first batch seen.
        """
        config, raw = self._config, (query * self.lattice_pos_weights.view(self._n_heads, -1).T).sum(1)
        if self.gauss_scale[0] <= 0:
            spread = raw.detach().double().std().item() if raw.numel() > 1 else 0.0
            self.gauss_scale.copy_(self.gauss_scale.new_tensor([1 / (spread or 1.0), -raw.double().mean().item()]))
        gain, shift = self.gauss_scale.to(raw.dtype, copy=True)
        state = float(config.positive_func.removeprefix("elu=")) * gain * (raw + shift)

        def positive(s: Tensor, least: float) -> Tensor:
            return (1 - least) * functional.elu(s / (1 - least)) + 1

        real = positive(state[:, None, : self._n_real], config.gauss_lb_real) / (2 * self._radius**2)
        if self._n_real == self._n_heads:
            return real, None
        return real, positive(state[:, self._n_real :], config.gauss_lb_reci) * self._wide**2 / 2

    def attend(
        self, query: Tensor, key: Tensor, decay: Tensor, wide_bias: Tensor | None, pairs: Pairs, cut: float
    ) -> tuple[Tensor, Images]:
        """The attention of each pair, [pairs, 1, heads], summed over its images; and the images that count."""
        centre, neighbour = to_tensor(pairs.centre, query), to_tensor(pairs.neighbour, query)
        scores = self._scores((query, key), (centre, neighbour, None), (len(centre), 1, self._n_heads))
        rates = _COPY((decay,), (centre, None), (len(centre), 1, self._n_real))
        bias = rates * to_tensor(-pairs.nearest, query).to(query.dtype)[:, None, None]
        with torch.no_grad():
            strongest = scores + (bias if wide_bias is None else torch.cat([bias, wide_bias], 2))
            peaks = torch.segment_reduce(strongest, "max", lengths=centre.bincount(), unsafe=True)[centre]
            slack = (((strongest - peaks)[..., : self._n_real] + cut) / rates).amax((1, 2)).clamp(min=0)
            slack = slack.nan_to_num(0.0, math.inf)  # weights that have diverged must not send the search astray
        images = _images(pairs, centre, rates, bias, slack)
        logits = scores + (images.bias if wide_bias is None else torch.cat([images.bias, wide_bias], 2))
        weights = torch.exp2((logits - peaks) * _LOG2_E)
        totals = _COPY((weights,), (None, centre), (len(query), 1, self._n_heads))
        return _PRODUCT((weights, 1 / totals), (None, centre, None), weights.shape), images

    def encoding(self, shares: Tensor, images: Images, row: Tensor, n_rows: int, cut: float) -> Tensor:
        """P Σ share · weight · G(r) over the images of each row, [rows, heads, p], with Gₖ = exp(−(r/Δ − k)²/2ω²).

        Only the band of Gaussians that reach an image is evaluated.
        """
        count, omega = self._config.value_pe_dist_real, self._config.value_pe_width_scale
        width = min(count, math.ceil(2 * omega * math.sqrt(2 * cut)))
        count = min(count, width + max(0, math.ceil(images.farthest / self._spacing - width / 2)))
        place = images.distances / self._spacing - 1
        first = (place - width / 2).ceil().clamp(0, count - width)
        factor = math.sqrt(_LOG2_E / 2) / omega
        gaussians = (factor * (place - first))[:, None] - factor * torch.arange(width, device=row.device).to(place)
        weights = _PRODUCT((images.weights, shares), (None, images.pair, None), images.weights.shape)
        operands, windows = (weights, gaussians.square_().neg_().exp2_()), row * count + first.long()
        histogram = _band(width)(operands, (None, None, windows), (n_rows * count, 1, self._n_real))
        # One product with a block-diagonal matrix is faster than transposing the histogram for each head's own.
        blocks = torch.block_diag(*self.pe_dist_proj[0, : self._n_real, :, :count].mT)
        blocks = blocks.unflatten(0, (self._n_real, count)).transpose(0, 1).flatten(0, 1)
        return (histogram.view(n_rows, -1) @ blocks).unflatten(1, (self._n_real, -1))


def _images(pairs: Pairs, centre: Tensor, rates: Tensor, nearest_bias: Tensor, slack: Tensor) -> Images:
    """The images up to ``slack`` Å² beyond each pair's nearest."""
    owner, squares = pairs.images(pairs.nearest + to_array(slack))
    exponents = to_tensor((pairs.nearest[owner] - squares) * _LOG2_E, rates).to(rates.dtype)
    pair, distances = to_tensor(owner, rates), to_tensor(squares, rates).to(rates.dtype).sqrt()
    weights = torch.exp2(_PRODUCT((rates, exponents[:, None]), (pair, None, None), (len(pair), *rates.shape[1:])))
    sums = _COPY((weights,), (None, pair), rates.shape)
    farthest = math.sqrt(squares.max())
    return Images(pair, centre.index_select(0, pair), distances, farthest, weights, sums, nearest_bias + sums.log())


@torch.no_grad()
def _reach(query: Tensor, key: Tensor, decay: Tensor, cut: float) -> float:
    """The distance past which no key can make up for the decay, against an atom's attention to itself."""
    centred = key - key.mean(0)
    advantage = query.norm(dim=1) * centred.norm(dim=1).amax(0) - (query * centred).sum(1)
    return ((cut + advantage) / decay[:, 0]).max().sqrt().item()


@cache
def _band(width: int) -> Form:
    return Form.of_products([(0, k, k) for k in range(width)], banded=True)


def xavier(rows: int, columns: int, gain: float) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(rows, columns, dtype=torch.float64), gain))


def xavier_linear(n_in: int, n_out: int, gain: float) -> nn.Linear:
    """A linear layer with Xavier's weights times ``gain``, and zero biases."""
    layer = nn.Linear(n_in, n_out, dtype=torch.float64)
    layer.weight = xavier(n_out, n_in, gain)
    nn.init.zeros_(layer.bias)
    return layer
