"""CACE, latent Ewald, PhysNet and Crystalformer against upstream's recorded tensors, block by block."""

import math

import numpy as np
import pytest
import torch
from ase.stress import full_3x3_to_voigt_6_stress

import xnn_ml
from ffengine import Batch
from ffengine.core.derivatives import predict
from ffengine.core.energy import Energy, Term
from tests.xnn_ml.support import deviation, golden, watched
from xnn_ml.layers.fourier import fourier_bias
from xnn_ml.layers.latent_sums import EwaldSettings, latent_energy
from xnn_ml.layers.lattice import Lattice

INPUTS = {
    "Z",
    "pos",
    "cell",
    "pbc",
    "batch",
    "total_charge",
    "q",
    "edge_index",
    "edge_shift",
    "pair_index",
    "pair_shift",
}


def transplanted(name, variant):
    weights, hyper, cases = golden(name, variant)
    model = xnn_ml.from_upstream(name, weights, hyper)
    returned = {key: np.asarray(value) for key, value in model.to_upstream().items()}
    assert returned.keys() == weights.keys()
    assert all(np.array_equal(returned[key], x) and returned[key].dtype == x.dtype for key, x in weights.items())
    return model.double(), cases


def compare(found, data):
    """Every recorded tensor must have its counterpart."""
    for key in data.keys() - INPUTS:
        expected = full_3x3_to_voigt_6_stress(data[key]) if key.endswith(("stress", "virial")) else data[key]
        assert deviation(found[key], expected) < 1e-12, key


def outputs(model, structures, data):
    virial = -predict(model, Batch.from_atoms(structures)).strain_gradient().detach()
    return model.evaluate(structures, stress="stress" in data) | {"virial": virial}


def vectors_of(data, kind):
    first, second = data[f"{kind}_index"]
    shifts = np.einsum("ea,eab->eb", data[f"{kind}_shift"], data["cell"][data["batch"][first]])
    return first, second, data["pos"][second] - data["pos"][first] + shifts


def matching_edges(graph, centres, vectors):
    """For each recorded edge, ours with the same centre and vector."""
    ours = torch.column_stack([graph.centre, graph.directions.T * graph.lengths[graph.pair, None]])
    theirs = torch.column_stack([graph.node_of_atom[centres], torch.tensor(vectors)])
    gaps, edges = torch.cdist(theirs, ours, compute_mode="donot_use_mm_for_euclid_dist").min(1)
    assert gaps.max() < 1e-10 and len(edges) == len(ours)
    return edges


def cace_blocks(model, structures, data):
    seen, graph = watched(model), model.graph(batch := Batch.from_atoms(structures))
    found, tensors, n_codes = {}, [], model.config.n_atom_basis
    hook = model.invariants.register_forward_hook(lambda _, given, result: tensors.append((given[0], result)))
    found["atom_energy"] = model.interactions(batch).terms["interaction"].values
    hook.remove()
    for step, pair in enumerate(tensors):
        for letter, x in zip("AB", pair, strict=True):
            found[f"{letter}{step}"] = graph.by_atom(x).unflatten(2, (-1, n_codes**2)).transpose(1, 2)
        if step:
            found[f"gate{step - 1}"] = graph.by_atom(seen[f"steps.{step - 1}.hnet"][1][:, 0])
    if "edge_index" in data:
        edges, (_, receivers, vectors) = model.edges(graph), vectors_of(data, "edge")
        own = matching_edges(graph, receivers, -vectors)
        pair, codes = graph.pair[own], edges.receiver[:, 0, :n_codes]
        raw = model.summed(edges, edges.sender).unflatten(2, (-1, n_codes))[..., None] * codes[:, None, None, None]
        found |= {
            "edge_length": edges.lengths[pair],
            "envelope": edges.envelope[pair, 0],
            "radial": edges.radial[pair, 0, ::n_codes] / edges.envelope[pair],
            "angular": edges.angular[own],
            "edge_code": (
                edges.sender[graph.neighbour[own], 0, :n_codes, None] * codes[graph.centre[own], None]
            ).flatten(1),
            "A_raw": graph.by_atom(raw).flatten(3).transpose(1, 2),
        }
    return found


@pytest.mark.parametrize("variant", ["main", "nu4"])
def test_cace(variant):
    model, cases = transplanted("cace", variant)
    for structures, data in cases:
        compare(outputs(model, structures, data) | cace_blocks(model, structures, data), data)


@pytest.mark.parametrize("variant", ["main", "library", "pretrained"])
def test_latent_ewald(variant):
    model, cases = transplanted("les", variant)
    for structures, data in cases:
        compare(outputs(model, structures, data) | cace_blocks(model.model, structures, data), data)


def test_ewald_kernels():
    _, hyper, cases = golden("les", "kernel")
    for structures, data in cases:
        found, batch = {}, Batch.from_atoms(structures)
        for name in {key.removesuffix("_energy") for key in data if key.endswith("_energy")}:
            flavour, option = name.split("_")
            options = {"remove_self_interaction": option == "remove", "exponent": 6 if option == "p6" else 1}
            settings, q = EwaldSettings(flavour=flavour, **hyper, **options), torch.tensor(data["q"])
            result = predict(lambda x, q=q, own=settings: Energy({"lr": Term(latent_energy(x, q, own))}), batch)
            energies = batch.sum_by_structure(latent_energy(batch, q.requires_grad_(), settings))
            found[f"{name}_dEdq"] = torch.autograd.grad(energies.sum(), q)[0]
            found[f"{name}_energy"], found[f"{name}_forces"] = energies.detach(), result.forces
            found[f"{name}_virial"] = -result.strain_gradient()
        compare(found, data)


@pytest.mark.parametrize("variant", ["main", "cutoff"])
def test_physnet(variant):
    model, cases = transplanted("physnet", variant)
    seen = watched(model)
    for structures, data in cases:
        found, graph = outputs(model, structures, data), model.graph(batch := Batch.from_atoms(structures))
        terms, (first, second, vectors) = model(batch).terms, vectors_of(data, "pair")
        found |= {f"atom_{name}": term.values for name, term in terms.items()}
        found["atom_energy_nn"] = found["atom_energy_nn"] + found["atom_offset"]
        for block in range(model.config.num_blocks):
            found[f"block{block}_x"] = graph.by_atom(seen[f"interaction_block.{block}"][1])
            found[f"block{block}_out"] = graph.by_atom(seen[f"output_block.{block}"][1])
        raw = sum(found[f"block{block}_out"][:, 1] for block in range(model.config.num_blocks))
        coordination = model.dispersion.coordination(batch)
        towards, weights, kind = model.dispersion.references(batch, coordination)
        found |= {
            "x0": graph.by_atom(seen["interaction_block.0"][0][0]),
            "distance": (lengths := torch.tensor(vectors).norm(dim=1)),
            "rbf": model.radial_basis(lengths),
            "charges_raw": model.Qscale[data["Z"]] * raw + model.Qshift[data["Z"]],
            "nh_loss": model.nonhierarchicality(batch),
            "coordination": coordination,
            "c6": (towards.unflatten(1, (len(kind), -1))[:, first, kind[second]] * weights[:, second]).sum(0),
        }
        compare(found, data)


def attention_blocks(layer, x, lattice):
    """With no image skipped, as the biases of far pairs are recorded too."""
    (pairs,), (query, key, _) = lattice.all_pairs, layer.projections(x)
    decay, wide = layer.decays(query)
    wide_bias = None if wide is None else fourier_bias(lattice, wide, int(lattice.limit), 50)[:, None]
    attention, images = layer.attend(query / math.sqrt(query.shape[1]), key, decay, wide_bias, pairs, math.inf)
    found = {"decay_real": decay[:, 0], "decay_reci": wide, "attention": attention[:, 0]}
    if wide is not None:
        return found | {"alpha": torch.cat([images.bias, wide_bias], 2)[:, 0]}
    beta = layer.encoding(1 / images.sums, images, images.pair, len(attention), 40)
    return found | {"alpha": images.bias[:, 0], "beta": beta}


@pytest.mark.parametrize("variant", ["main", "range7", "dual", "calibrate"])
def test_crystalformer(variant):
    model, cases = transplanted("crystalformer", variant)
    for layer in model.layers if variant == "calibrate" else ():
        layer.self_attn.gauss_scale.zero_()
    seen = watched(model)
    for structures, data in cases:
        found = model.evaluate(structures) | {"x0": seen["layers.0"][0][0], "pooled": seen["mlp"][0][0]}
        found["gauss_scale"] = torch.stack([layer.self_attn.gauss_scale for layer in model.layers])
        lattice = Lattice(Batch.from_atoms(structures), model.config.lattice_range)
        for place, layer in enumerate(model.layers):
            (x, *_), found[f"layer{place}_attn_out"] = seen[f"layers.{place}.self_attn"]
            found[f"layer{place}_x"] = seen[f"layers.{place}"][1]
            found |= {
                f"layer{place}_{key}": value for key, value in attention_blocks(layer.self_attn, x, lattice).items()
            }
        compare(found, data)
