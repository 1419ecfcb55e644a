"""SchNet against the equations of its papers, stated in NumPy, and against SchNetPack."""

import numpy as np
from ase.neighborlist import neighbor_list

import xnn_ml
from ffengine import Batch
from tests.xnn_ml.support import SMALL, as_arrays, deviation, deviations, frames, small, upstream, watched


def reference(weights, hyper, atoms):
    """The features after each interaction and the atomic energies, one edge at a time. Positions may be complex."""

    def ssp(x):
        return np.log(0.5 * np.exp(x) + 0.5)

    def dense(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    cutoff, positions = hyper["cutoff"], atoms.info.get("positions", atoms.positions)
    centres, spacing = np.linspace(0, cutoff, hyper["n_rbf"], retstep=True)
    features = [weights["representation.embedding.weight"][atoms.numbers].astype(positions.dtype)]
    for block in (f"representation.interactions.{t}" for t in range(hyper["n_interactions"])):
        y = dense(f"{block}.in2f", features[-1])
        convolved = np.zeros_like(y)
        for i, j, shift in zip(*neighbor_list("ijS", atoms, cutoff), strict=True):
            r = np.sqrt(np.sum((positions[j] + shift @ atoms.cell - positions[i]) ** 2))
            expansion = np.exp(-((r - centres) ** 2) / (2 * spacing**2))
            kernel = dense(f"{block}.filter_network.1", ssp(dense(f"{block}.filter_network.0", expansion)))
            convolved[i] += y[j] * kernel * (1 + np.cos(np.pi * r / cutoff)) / 2
        features.append(features[-1] + dense(f"{block}.f2out.1", ssp(dense(f"{block}.f2out.0", convolved))))
    energies = dense("output_modules.0.outnet.1", ssp(dense("output_modules.0.outnet.0", features[-1])))
    return features, energies[:, 0]


def test_against_numpy():
    model, rng = small("SchNet", n_filters=5), np.random.default_rng(0)
    for parameter in model.parameters():  # the biases start at zero
        parameter += parameter.new_tensor(0.1 * rng.normal(size=parameter.shape))
    weights, hyper, seen = as_arrays(model.to_upstream()), model.upstream_hyper(), watched(model)
    for atoms in frames():
        out, (features, energies) = model.evaluate(atoms), reference(weights, hyper, atoms)
        graph = model.graph(Batch.from_atoms([atoms]))
        for block in range(2):
            (x, *_), change = seen[f"blocks.{block}"]
            assert deviation(graph.by_atom(x + change).detach(), features[block + 1]) < 1e-12
        assert deviation(out["node_energy"], energies) < 1e-12
        direction = rng.normal(size=(len(atoms), 3))
        atoms.info["positions"] = atoms.positions + 1e-30j * direction  # a complex step gives the exact derivative
        slope = reference(weights, hyper, atoms)[1].sum().imag * 1e30
        assert deviation(-(out["forces"].numpy() * direction).sum(), slope) < 1e-12


def test_against_schnetpack():
    ours, hyper = small("SchNet"), SMALL["SchNet"] | {"n_filters": 6, "output_activation": "silu"}
    ours.offsets[1] = -13.6
    exported = {"hyper": ours.upstream_hyper(), "weights": as_arrays(ours.to_upstream())}
    requests = (("evaluate", {"name": "schnet", "frames": frames(), **given}) for given in ({"hyper": hyper}, exported))
    theirs, returned = upstream("schnet", *requests)
    model = xnn_ml.from_upstream("schnet", theirs["weights"], hyper)
    assert max(deviations(model, frames(), theirs).values()) < 1e-12
    assert max(deviations(ours, frames(), returned).values()) < 1e-12
    assert all(np.array_equal(x, theirs["weights"][name]) for name, x in model.to_upstream().items())
