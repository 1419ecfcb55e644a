"""ReaxFF-nn libraries for tests: the published ones, and variants of one grown from a shipped field."""

import copy
import functools

import numpy as np

import ffengine
from ffengine.parsers import nn_networks
from ffengine.parsers.nn_library import NetworkLibrary
from tests.support import shared

EVALUATED = ["CHNO", "CarbonSp2", "ch4h2o", "graphene", "tkx_classical"]


def published(name):
    return shared(f"data/reaxff-nn/libraries/ffield_{name}.json")


@functools.cache
def grown():
    return ffengine.load("CHO_cho_2008", networks=True).library


def variant(**members):
    """The grown library with other members, and random weights for the networks that they add or reshape."""
    document, rng = copy.deepcopy(grown().document) | members, np.random.default_rng(0)
    pairs, elements = grown().tables["bonds"].keys, grown().tables["atoms"].keys
    shapes = [(nn_networks.Shape.of("fv", [4, 0], 1, 1), pairs)]
    if document["MessageFunction"] == 3:
        shapes.append((nn_networks.Shape.of("fm", document["mf_layer"], 3, 3), elements))
    for shape, keys in shapes if document["m"] else ():
        for key in keys:
            document["m"] |= nn_networks.row_members(shape, key, rng.normal(0, 0.5, sum(shape.sizes)))
    return NetworkLibrary(document, "variant.json")
