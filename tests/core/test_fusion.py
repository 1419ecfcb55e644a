import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from ffengine.core.fusion import eager, fused, machine_code
from ffengine.core.geometry import add_at, take


@fused
def elementary(x, y):
    return torch.stack([x.exp(), y.log(), x.sigmoid(), x.atan2(y - 1), y.sqrt(), x.trunc()])


@fused
def relay(values, pairs, weights):
    """Two rounds of messages, so that it needs several loops and buffers."""
    first = add_at((take(values, pairs).sum(0) * weights).exp(), pairs, values)
    ends = take(first.sqrt() + values.clamp(-0.2, 0.4) ** 3, pairs)
    per_pair = ends[0].atan2(ends[1]) / (1 + weights.square()) + (weights > 0) * weights.detach().trunc()
    return add_at(per_pair.sigmoid(), pairs[1], values) * first.log(), per_pair


def relay_inputs(n_pairs, seed=0):
    generator = torch.Generator().manual_seed(seed)
    pairs = torch.stack([torch.arange(n_pairs) % 3, torch.randint(3, (n_pairs,), generator=generator)])
    values, weights = (torch.randn(n, generator=generator, dtype=torch.float64) / 2 for n in (3, n_pairs))
    return values.requires_grad_(), pairs, weights.requires_grad_()


def test_elementary_functions_match_numpy_over_their_range():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-690, 690, 5000), rng.normal(size=5001)])
    y = np.concatenate([10 ** rng.uniform(-300, 300, 5000), rng.uniform(0.01, 3, 5001)])
    expected = [np.exp(x), np.log(y), 1 / (1 + np.exp(-x)), np.arctan2(x, y - 1), np.sqrt(y), np.trunc(x)]
    for row, (ours, theirs) in enumerate(zip(elementary(torch.tensor(x), torch.tensor(y)), expected, strict=True)):
        assert_allclose(ours, theirs, rtol=2e-15, atol=5e-16 if row == 3 else 0)


def test_nan_is_passed_on():
    nan = torch.tensor([np.nan], dtype=torch.float64)
    assert elementary(nan, nan).isnan().all()


@pytest.mark.parametrize("n_pairs", [3, 4, 5, 7, 64])
def test_compiled_equals_torch_for_any_length(n_pairs):
    def run():
        inputs = relay_inputs(n_pairs)
        outputs = relay(*inputs)
        return *outputs, *torch.autograd.grad(sum((x**2).sum() for x in outputs), inputs[::2])

    with eager():
        expected = run()
    for ours, theirs in zip(run(), expected, strict=True):
        assert_allclose(ours.detach(), theirs.detach(), rtol=1e-12, atol=1e-14)


def test_first_and_second_derivatives_match_finite_differences():
    assert torch.autograd.gradcheck(relay, relay_inputs(6))
    assert torch.autograd.gradgradcheck(relay, relay_inputs(6))


def test_empty_and_strided_inputs():
    total = fused(lambda values, index, like: add_at(values, index, like))
    like = torch.zeros(3, dtype=torch.float64)
    assert total(like[:0], torch.zeros(0, dtype=torch.long), like).tolist() == [0, 0, 0]
    values, index = torch.arange(10.0, dtype=torch.float64)[::2], torch.tensor([2]).expand(5)
    assert total(values, index, like).tolist() == [0, 0, 20]


def test_misuse_is_refused():
    x = torch.ones(3, dtype=torch.float64)
    with pytest.raises(ValueError, match="unequal lengths"):
        elementary(x, x[:2])
    with pytest.raises(TypeError, match="cannot branch"):
        fused(lambda x: x if x > 0 else -x)(x)


def test_damaged_or_unwritable_cache_does_not_matter(tmp_path, monkeypatch):
    x = torch.arange(5.0, dtype=torch.float64)
    monkeypatch.setenv("FFENGINE_CACHE", str(tmp_path))
    assert fused(lambda x: 2 * x)(x).tolist() == [0, 2, 4, 6, 8]
    (stored,) = (tmp_path / "kernels").iterdir()
    stored.write_bytes(stored.read_bytes()[:-20])
    assert machine_code._cached(stored) is None
    assert fused(lambda x: 2 * x)(x).tolist() == [0, 2, 4, 6, 8]
    monkeypatch.setenv("FFENGINE_CACHE", str(stored))  # a file where the folder should be
    assert fused(lambda x: 2 * x)(x).tolist() == [0, 2, 4, 6, 8]


@pytest.mark.parametrize("weight", [1.0, -0.5])
def test_summed_pass_gives_the_same_gradient_for_any_weight(weight):
    energy, inputs = fused(lambda *args: relay(*args)[0]), relay_inputs(7)
    hinted, plain = (torch.autograd.grad(weight * energy(*inputs, summed=x).sum(), inputs[::2]) for x in (True, False))
    assert_allclose(torch.cat(hinted), torch.cat(plain), rtol=1e-13)
