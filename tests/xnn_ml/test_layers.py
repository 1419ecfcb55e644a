import math

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from scipy.special import eval_chebyt, eval_legendre

from tests.xnn_ml.support import deviation
from xnn_ml.layers import radial
from xnn_ml.layers.contraction import Form
from xnn_ml.layers.irreps import spherical_harmonics, wigner_3j


def harmonics(directions, degree):
    return spherical_harmonics(torch.tensor(directions.T), 4, torch.float64).numpy()[:, degree**2 : (degree + 1) ** 2]


def directions(seed):
    return Rotation.random(40, random_state=seed).apply([0, 0, 1])


@pytest.mark.parametrize("degree", range(5))
def test_harmonics_obey_the_addition_theorem(degree):
    a, b = directions(0), directions(1)
    expected = (2 * degree + 1) * eval_legendre(degree, (a * b).sum(1))
    assert deviation((harmonics(a, degree) * harmonics(b, degree)).sum(1), expected) < 1e-13


@pytest.mark.parametrize("degrees", [(1, 1, 0), (1, 1, 1), (2, 1, 2), (1, 3, 2), (4, 3, 2)])
def test_couplings_are_invariant(degrees):
    rotation, points = Rotation.random(random_state=2), [directions(seed) for seed in range(3)]
    before, after = (
        np.einsum("ijk,ni,nj,nk->n", wigner_3j(*degrees), *map(harmonics, each, degrees))
        for each in (points, [rotation.apply(x) for x in points])
    )
    assert deviation(after, before) < 1e-13 and np.abs(before).max() > 0.1


@pytest.mark.parametrize(("channels", "dtype"), [(1, "float64"), (67, "float64"), (96, "float64"), (128, "float32")])
@pytest.mark.parametrize("summed", [False, True])
def test_contraction_against_einsum(channels, dtype, summed):
    rng = np.random.default_rng(channels)
    dense = rng.normal(size=(3, 2, 4, 5)) * (rng.random((3, 2, 4, 5)) < 0.3)
    x, y, w = (rng.normal(size=shape).astype(dtype) for shape in ((4, 3, channels), (9, 2), (9, 4, channels)))
    source, target = rng.integers(4, size=9), rng.integers(6, size=9)
    expected = np.einsum("abpk,nac,nb,npc,nt->tkc", dense, x[source], y, w, np.eye(6)[target])
    expected = expected.sum(2) if summed else expected
    form, rows = Form(dense[dense != 0], np.argwhere(dense)), [torch.tensor(source), None, None, torch.tensor(target)]
    operands = [torch.tensor(array) for array in (x, y, w)]
    assert deviation(form(operands, rows, expected.shape), expected) < 100 * np.finfo(dtype).eps
    if dtype == "float64":
        for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
            inputs = [operand.requires_grad_() for operand in operands]
            assert check(lambda *given: form(given, rows, expected.shape), inputs, fast_mode=True)


def test_contraction_refuses_tensors_that_would_be_overrun():
    form, x = Form.of_products([(0, 1, 0)]), torch.ones(3, 2, 4)
    for other, message in ((torch.ones(3, 1, 4), "do not fit"), (torch.ones(2, 2, 4), "numbers of items")):
        with pytest.raises(ValueError, match=message):
            form([x, other], [None] * 3, (3, 1, 4))


@pytest.mark.parametrize("power", [2, 5, 6.5])
def test_polynomial_cutoff_vanishes_with_two_derivatives(power):
    values = radial.polynomial_cutoff(torch.tensor([1e-9, 1 - 1e-3, 1.0, 1.5], dtype=torch.float64), power)
    third_order = power * (power + 1) * (power + 2) / math.factorial(3) * 1e-9
    assert values.tolist() == pytest.approx([1, third_order, 0, 0], rel=0.01, abs=0)


def test_chebyshev_basis():
    x = np.linspace(0, 3, 7)
    assert deviation(radial.chebyshev_basis(torch.tensor(x), 5), eval_chebyt(np.arange(1, 6), x[:, None])) < 1e-14
