"""How a model's tensors correspond to upstream's, in both directions."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ffengine.parsers.errors import FFEngineError, FFEngineWarning
from xnn_ml.layers.constants import HasConstants
from xnn_ml.layers.mlp import blank_weights

MOST_NAMED = 12


class Layout:
    """An upstream state dict has three kinds of tensor. *Weights* are the model's own, under other names. *Stated*
    tensors repeat its settings or offsets. *Constants* follow from the architecture, and vary between releases.
    A transplanted model keeps the last two kinds, so that it gives back what it was given."""

    renames: ClassVar[Mapping[str, str]] = {}  # regular expressions on our names, applied in order
    inert: ClassVar[str] = r"\._compiled_\w+\."  # further constants of some releases
    float64_buffers: ClassVar[bool] = False  # whether upstream keeps them so in a float32 model

    def build(self, weights: Mapping[str, Tensor], hyper: dict[str, Any]) -> Any:
        """The architecture, with random weights."""
        raise NotImplementedError

    def hyper(self, model: Any) -> dict[str, Any]:
        raise NotImplementedError

    def usual_names(self, names: Collection[str]) -> dict[str, str]:
        """For each of a checkpoint's names, the one that ``renames`` would give."""
        return {name: name for name in names}

    def stated(self, model: Any) -> dict[str, Tensor]:
        return {}

    def absorb(self, model: Any, weights: Mapping[str, Tensor]) -> None:
        """Take offsets and the like from the stated tensors."""

    def name(self, ours: str) -> str:
        for pattern, replacement in self.renames.items():
            ours = re.sub(pattern, replacement, ours)
        return ours

    def views(self, model: Any) -> dict[str, Tensor]:
        """The weights in upstream's names and shapes, sharing memory with the model."""
        return {self.name(name): value for name, value in model.state_dict().items() if name != "offsets"}

    def constants(self, model: Any) -> dict[str, Tensor]:
        return {self.name(path + name): x for path, layer in _layers(model) for name, x in layer.constants().items()}

    def adopt(self, model: Any, constants: dict[str, Tensor]) -> None:
        """Keep a checkpoint's constants, and let the layers use them."""
        model.upstream_constants = constants
        for path, layer in _layers(model):
            own, found = layer.constants(), {}
            for name, expected in own.items():
                if (value := constants.get(theirs := self.name(path + name))) is not None:
                    n_fixed = expected.dim() - ("U_matrix" in name)  # the number of paths is the checkpoint's choice
                    if value.dim() != expected.dim() or value.shape[:n_fixed] != expected.shape[:n_fixed]:
                        check_tensors({theirs: value}, {theirs: expected}, type(model).__name__)
                    found[name] = value
            layer.adopt(found)
        model.requires_grad_(False)

    def convert(self, weights: Mapping[str, Any], hyper: Mapping[str, Any]) -> Any:
        names = self.usual_names(list(weights))
        if len(set(names.values())) < len(names):
            raise FFEngineError("the weights mix the tensor names of two releases; give the state dict of one model")
        with torch.inference_mode(False), torch.no_grad():
            tensors = {names[name]: _tensor(name, value) for name, value in weights.items()}
            learned = [x for name, x in tensors.items() if re.search("weight|/W$", name)] or [torch.zeros(0)]
            dtype = torch.float64 if max(learned, key=Tensor.numel).dtype == torch.float64 else torch.float32
            with blank_weights(dtype):
                model = self.build(tensors, {key: plain(value) for key, value in hyper.items()}).to(dtype)
                model.upstream_names = {usual: name for name, usual in names.items() if usual != name}
                self._fill(model, tensors)
            return model

    def _fill(self, model: Any, tensors: dict[str, Tensor]) -> None:
        known, label = {*self.stated(model), *self.constants(model)}, type(model).__name__
        kept = {name: x.clone() for name, x in tensors.items() if name in known or re.search(self.inert, name)}
        own = {name: x for name, x in tensors.items() if name not in kept}
        if own.keys() == self.views(model).keys():  # if not, that is the error, not the shapes of the constants
            self.adopt(model, kept)
        check_tensors(own, views := self.views(model), label, model.upstream_names)
        for name, view in views.items():
            view.copy_(own[name])
        self.absorb(model, tensors)
        self._check_stated(model)
        model.is_trained = True

    def _check_stated(self, model: Any) -> None:
        for name, value in self.stated(model).items():
            given = model.upstream_constants.get(name, value)
            if given.numel() != value.numel() or not np.allclose(given.flatten(), value.flatten(), 1e-6, 0):
                raise FFEngineError(
                    f"the tensor {name} is {_brief(given)}, but the hyper-parameters make it {_brief(value)}"
                )

    def export(self, model: Any) -> dict[str, Tensor]:
        if not model.elements:
            raise FFEngineError(f"this {type(model).__name__} has no weights yet; fit it to data first")
        kept, stated = model.upstream_constants, self.stated(model)
        is_transplant = bool(kept)
        tensors = dict(kept) if is_transplant else {**self.constants(model), **stated}
        for name in stated.keys() & kept.keys():
            value, original = stated[name].cpu(), kept[name]
            value = value.reshape(original.shape) if value.numel() == original.numel() else value
            if value.shape != original.shape or not np.allclose(value, original, 4 * _precision(original), 0):
                tensors[name] = value
        for name, value in self.views(model).items():
            tensors[name] = value if self.float64_buffers else value.to(model.dtype)
        return {
            model.upstream_names.get(name, name): value.detach().cpu().clone(memory_format=torch.contiguous_format)
            for name, value in tensors.items()
        }


def warn_of_offsets(model: Any) -> None:
    if model.offsets.any():
        message = "has no energy offsets, so its energies omit model.offsets; forces are the same"
        warnings.warn(f"upstream's {type(model).__name__} {message}", FFEngineWarning, stacklevel=4)


def _precision(tensor: Tensor) -> float:
    return torch.finfo(tensor.dtype).eps / 4 if tensor.is_floating_point() else 0.0


def _layers(model: Any) -> Iterator[tuple[str, HasConstants]]:
    return iter([(f"{path}.", layer) for path, layer in model.named_modules() if isinstance(layer, HasConstants)])


def _brief(tensor: Tensor) -> str:
    return np.array2string(tensor.numpy().ravel(), threshold=8)


def _tensor(name: str, value: Any) -> Tensor:
    try:
        tensor = (
            value.detach().cpu() if isinstance(value, Tensor) else torch.from_numpy(np.require(value, None, ["C", "W"]))
        )
    except (TypeError, ValueError) as error:
        raise FFEngineError(f"the tensor {name} is not an array of numbers") from error
    if tensor.is_complex() or not tensor.isfinite().all():
        raise FFEngineError(f"the tensor {name} has values that are not finite and real; the checkpoint is damaged")
    return tensor


def plain(value: Any) -> Any:
    """A hyper-parameter as numbers, strings, lists and dicts, whatever upstream object it was given as."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return value.tolist()
    if type(value).__name__ == "Irreps":
        return str(value)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return getattr(value, "__name__", type(value).__name__) if callable(value) else value


def check_tensors(
    given: Mapping[str, Tensor], expected: Mapping[str, Tensor], model: str, names: Mapping[str, str] | None = None
) -> None:
    """Raise one error that names the missing, extra and misshapen tensors."""
    name = (lambda key: names.get(key, key)) if names else str
    faults = {
        "missing": [name(key) for key in expected if key not in given],
        "extra": [name(key) for key in given if key not in expected],
        "misshapen": [
            f"{name(key)} is {tuple(given[key].shape)} instead of {tuple(value.shape)}"
            for key, value in expected.items()
            if key in given and given[key].shape != value.shape
        ],
        "not finite": [name(key) for key, value in given.items() if not value.isfinite().all()],
    }
    parts = [
        f"{kind}: {', '.join(items[:MOST_NAMED])}" + f" and {len(items) - MOST_NAMED} more" * (len(items) > MOST_NAMED)
        for kind, items in faults.items()
        if items
    ]
    if parts:
        raise FFEngineError(
            f"the tensors do not fit this {model}; {'; '.join(parts)}. Check the hyper-parameters and the file."
        )


def need(weights: Mapping[str, Tensor], name: str, *sizes: int) -> Tensor:
    """A tensor that must be there, as float64, with one of these numbers of entries if any are given."""
    if name not in weights:
        raise FFEngineError(f"the tensor {name} is missing. Check that these are the weights of the right model.")
    if sizes and weights[name].numel() not in sizes:
        raise FFEngineError(f"the tensor {name} is misshapen: {tuple(weights[name].shape)}, not {sizes[0]} entries")
    return weights[name].double()


def settings_among(
    hyper: dict[str, Any], model: Any, required: Collection[str], ignored: Collection[str] | None
) -> dict[str, Any]:
    """The entries that are settings of a model class. Others that are not ``ignored`` draw a warning."""
    fields = model.settings.model_fields
    if missing := [key for key in required if hyper.get(key) is None]:
        raise FFEngineError(
            f"{model.__name__}: the hyper-parameters lack {', '.join(missing)}; give those of upstream's model"
        )
    if ignored is not None and (unknown := [key for key in hyper if key not in fields and key not in ignored]):
        message = f"{model.__name__} has no hyper-parameter {', '.join(unknown)}; check the spelling. It is ignored."
        warnings.warn(message, FFEngineWarning, stacklevel=5)
    return {key: value for key, value in hyper.items() if key in fields}


def with_prefix(names: Collection[str], first_module: str, usual: str) -> dict[str, str]:
    """Names with the prefix that wrappers put before ``first_module`` replaced by the ``usual`` one."""
    prefix = next((name.partition(first_module)[0] for name in names if first_module in name), usual)
    return {name: usual + name.removeprefix(prefix) if name.startswith(prefix) else name for name in names}
