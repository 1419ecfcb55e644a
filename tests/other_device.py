"""A stand-in for a GPU: a torch device whose tensors hold CPU data, and refuse what CUDA's tensors refuse.

It shows that code keeps its tensors on one device and never reads their memory directly. Importing it changes torch
for the whole process.
"""

from collections import Counter
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("other")
DEVICE = torch.device("other", 0)
transfers = Counter()  # copies to the host, each of which would wait for a GPU

_aten = torch.ops.aten
_TAKE_HOST_INDICES = (
    _aten.index.Tensor,
    _aten.index_put.default,
    _aten.index_put_.default,
    _aten._index_put_impl_.default,
)


class Remote(torch.Tensor):
    @staticmethod
    def __new__(cls, held):
        shape = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=DEVICE, **shape)
        tensor.held = held
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return _run(function, args, kwargs or {})

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.held = other.held

    def numpy(self, force=False):
        if not force:
            raise TypeError("a tensor on a GPU has no NumPy view")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.detach().cpu().tolist()

    def data_ptr(self):
        raise TypeError("the memory of a tensor on a GPU cannot be read")

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def __repr__(self):
        return f"Remote({self.held})"


def _run(function, args, kwargs):
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    remote, device = any(isinstance(x, Remote) for x in tensors), kwargs.get("device")
    stays = remote if device is None else device.type == DEVICE.type
    if not (remote or stays):
        return function(*args, **kwargs)
    checked = [args[0], *args[2:3]] if function in _TAKE_HOST_INDICES else tensors
    if remote and function is not _aten.copy_.default and any(type(x) is not Remote and x.dim() for x in checked):
        raise RuntimeError(f"{function} mixes tensors of two devices")
    if function is _aten._local_scalar_dense.default or not stays:
        transfers[function] += 1
    if function is _aten.copy_.default and not isinstance(args[0], Remote):
        return args[0].copy_(args[1].held)
    held_args, held_kwargs = tree_map(lambda x: x.held if isinstance(x, Remote) else x, (args, kwargs))
    result = function(*held_args, **held_kwargs | ({"device": torch.device("cpu")} if device else {}))
    if not stays:
        return result
    wrapped = tree_map(lambda x: Remote(x) if isinstance(x, torch.Tensor) else x, result)
    return return_and_correct_aliasing(function, args, kwargs, wrapped) if remote else wrapped


@contextmanager
def present():
    """Inside this, tensors can be made on ``DEVICE`` and moved to it."""
    with _Constructors(), _Operations(), torch.autograd.set_multithreading_enabled(False):
        yield


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return _run(function, args, kwargs or {})


class _Constructors(torch.overrides.TorchFunctionMode):
    """Torch's constructors from Python data bypass the dispatcher."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor and isinstance(args[0], Remote):
            function, args, kwargs = torch.tensor, args[1:], {"dtype": args[0].dtype, "device": DEVICE} | kwargs
        if function in (torch.tensor, torch.as_tensor) and str(kwargs.get("device")).startswith(DEVICE.type):
            return function(*args, **kwargs | {"device": None}).to(DEVICE)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[0], Remote):
            index = tree_map(_as_index, args[1], is_leaf=lambda x: isinstance(x, list))
            values = [
                torch.tensor(x, dtype=args[0].dtype).to(DEVICE) if isinstance(x, int | float) else x for x in args[2:]
            ]
            args = (args[0], index, *values)
        return function(*args, **kwargs)


def _as_index(part):
    return torch.as_tensor(part) if isinstance(part, list) or hasattr(part, "__array_interface__") else part
