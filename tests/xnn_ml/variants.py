"""Upstream architectures to compare with: (environment, model, hyper-parameters) by name."""

import numpy as np

_TYPES = ["O", "H", "N", "C"]  # not in order of atomic number
_BLOCK = "RealAgnostic{}InteractionBlock".format
_MACE = {
    "r_max": 4.0, "num_bessel": 6, "num_polynomial_cutoff": 5, "max_ell": 3, "num_interactions": 2, "correlation": 3,
    "hidden_irreps": "8x0e+8x1o", "MLP_irreps": "6x0e", "gate": "silu", "radial_MLP": [16, 12],
    "interaction_cls_first": _BLOCK(""), "interaction_cls": _BLOCK("Residual"), "avg_num_neighbors": 7.3,
    "num_elements": 4, "atomic_numbers": [1, 6, 7, 8], "atomic_energies": [-0.3, -1.2, 0.7, -2.1],
}  # fmt: skip
_SCALED = _MACE | {"atomic_inter_scale": 1.7, "atomic_inter_shift": -0.2}
_RESIDUAL = _SCALED | {"interaction_cls_first": _BLOCK("Residual")}
_HEADS = {
    "heads": ["pbe", "scan"], "atomic_energies": [[-0.3, -1.2, 0.7, -2.1], [0.4, 0.1, -0.6, 1.0]],
    "atomic_inter_scale": [1.7, 0.6], "atomic_inter_shift": [-0.2, 0.3],
}  # fmt: skip
_DENSITY = {"interaction_cls_first": _BLOCK("Density"), "interaction_cls": _BLOCK("DensityResidual")}
_ZBL = {"_target_": "nequip.nn.pair_potential.ZBL", "units": "metal", "chemical_species": _TYPES}
_BY_TYPE = dict(zip(_TYPES, [1.5, 0.7, 2.0, 1.1], strict=True))
_FAMILY = {"r_max": 4.0, "type_names": _TYPES, "avg_num_neighbors": 7.3}
_RICH = _FAMILY | {
    "avg_num_neighbors": _BY_TYPE, "per_type_energy_scales": _BY_TYPE, "per_type_energy_shifts": _BY_TYPE,
    "per_edge_type_cutoff": {"H": 3.0, "C": {"H": 3.5, "O": 2.5}}, "pair_potential": _ZBL,
}  # fmt: skip
_BESSEL = {"_target_": "allegro.nn.TwoBodyBesselScalarEmbed", "num_bessels": 6, "polynomial_cutoff_p": 5.5}
_SPLINE = {"_target_": "allegro.nn.TwoBodySplineScalarEmbed", "num_splines": 7, "spline_span": 4}
_OLDER = _FAMILY | {
    "num_types": 4, "global_rescale_scale": 2.0, "per_species_rescale_shifts": [1.0, -2.0, 0.5, 0.2],
    "per_species_rescale_scales": [3.0, 1.0, 0.4, 2.0],
}  # fmt: skip
_ANI = {
    "symbols": ["H", "C", "N", "O", "S"], "cutoff_fn": "cosine", "activation": "celu", "bias": True, "members": 3,
    "radial_eta": 16.0, "radial_shifts": np.arange(0.9, 5.0, 0.5375).tolist(), "radial_cutoff": 5.2,
    "angular_eta": 8.0, "angular_shifts": [0.9, 1.55, 2.2, 2.85], "angular_cutoff": 3.5,
    "zeta": 14.1, "sections": [0.5, 1.5, 2.6],
    "hidden": {"H": [12, 8], "C": [10], "N": [8, 6, 4], "O": [9, 9], "S": [4]},
}  # fmt: skip

VARIANTS = {
    # The published MACE architectures, with fewer channels.
    "mace-mp-0": ("mace", "mace", _RESIDUAL),
    "mace-off-large": ("mace", "mace", _SCALED | {"hidden_irreps": "3x0e+3x1o+3x2e"}),
    "mace-mp-0b3-heads": (
        "mace", "mace", _SCALED | _DENSITY | _HEADS | {"pair_repulsion": True, "distance_transform": "Agnesi"},
    ),
    "mace-plain": ("mace", "mace", _MACE | {
        "max_ell": 1, "correlation": [4, 1, 2], "num_interactions": 3, "gate": "tanh", "radial_type": "gaussian",
        "distance_transform": "Soft", "hidden_irreps": "8x0e+8x0o+8x1o+8x1e",
    }),
    "mace-options": ("mace", "mace", _SCALED | _DENSITY | {
        "max_ell": 2, "correlation": 2, "apply_cutoff": False, "use_agnostic_product": True,
        "use_last_readout_only": True, "edge_irreps": "3x0e+8x1o", "use_edge_irreps_first": True,
        "distance_transform": "Agnesi",
    }),
    "mace-so3": ("mace", "mace", _SCALED | {"max_ell": 2, "use_so3": True, "hidden_irreps": "8x0e+8x1e"}),
    "mace-one-layer": ("mace", "mace", _SCALED | {"max_ell": 2, "num_interactions": 1}),
    "mace-chebyshev": ("mace", "mace", _SCALED | {
        "max_ell": 1, "num_interactions": 1, "radial_type": "chebyshev", "distance_transform": "Agnesi",
    }),
    "older-mace-small": ("older", "mace", _RESIDUAL | {"hidden_irreps": "8x0e"}),
    "older-mace-0b": ("older", "mace", _SCALED | {"pair_repulsion": True, "distance_transform": "Soft"}),
    "nequip": ("nequip", "nequip", _FAMILY | {"num_features": 8, "l_max": 2, "num_layers": 3, "radial_mlp_width": 16}),
    "nequip-rich": ("nequip", "nequip", _RICH | {
        "num_features": [8, 3, 8], "l_max": 2, "parity": False, "type_embed_num_features": 3, "radial_mlp_depth": 2,
        "radial_mlp_width": 16, "readout_mlp_hidden_layers_depth": 1, "convnet_resnet": True, "learnable_shift": True,
    }),
    "nequip-full": ("nequip", "nequip", _FAMILY | {
        "irreps_edge_sh": "1x0e+1x1o", "type_embed_num_features": 8, "radial_mlp_depth": [1, 0, 1],
        "feature_irreps_hidden": ["8x0e+3x1o", "8x0e+8x1e+3x1o", "3x0e"], "radial_mlp_width": [8, 8, 16],
        "convnet_nonlinearity_type": "norm", "per_type_energy_scales": 2.0, "per_type_energy_shifts": -0.5,
    }),
    "allegro": ("nequip", "allegro", _FAMILY | {
        "l_max": 2, "num_layers": 3, "num_scalar_features": 16, "num_tensor_features": 3,
        "radial_chemical_embed": _BESSEL,
    }),
    "allegro-rich": ("nequip", "allegro", _RICH | {
        "l_max": 1, "parity": False, "num_scalar_features": 8, "num_tensor_features": 8,
        "radial_chemical_embed": _SPLINE,
        "tp_path_channel_coupling": False, "weight_individual_irreps": False, "forward_normalize": False,
        "readout_mlp_nonlinearity": None, "allegro_mlp_hidden_layers_depth": 2, "allegro_mlp_nonlinearity": "mish",
    }),
    "older-nequip": ("mace", "nequip-0.6", _OLDER | {
        "l_max": 2, "parity": True, "num_features": 3, "num_layers": 3, "invariant_layers": 2, "invariant_neurons": 16,
    }),
    "older-nequip-ssp": ("mace", "nequip-0.6", _OLDER | {
        "l_max": 1, "parity": True, "num_features": 8, "num_layers": 4, "num_basis": 5, "resnet": True,
        "nonlinearity_scalars": {"e": "ssp", "o": "abs"}, "nonlinearity_gates": {"e": "ssp", "o": "abs"},
    }),
    "ani": ("mace", "ani", _ANI),
    "ani-smooth": ("mace", "ani", _ANI | {"cutoff_fn": "smooth", "activation": "gelu", "bias": False, "members": 1}),
}  # fmt: skip
