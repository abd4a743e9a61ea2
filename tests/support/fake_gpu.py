"""A fake GPU. It computes on the CPU, but its tensors mix with neither CPU tensors nor numpy.

Code therefore takes its GPU branches, and fails wherever it omits a transfer.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from clonespot.models import device

DEVICE, _CPU = torch.device("meta"), torch.device("cpu")
_SYNCHRONIZING_OPERATORS = {"item", "_local_scalar_dense", "is_nonzero", "nonzero"}


class DeviceTensor(torch.Tensor):
    host_copy_count = 0  # of all instances; on a real GPU each copy waits for the device

    @torch.inference_mode(False)  # otherwise no view of a parameter could be created
    def __new__(cls, data):
        tensor = cls._make_wrapper_subclass(
            cls, data.shape, data.stride(), data.storage_offset(), dtype=data.dtype, device=DEVICE
        )
        tensor.cpu_data = data
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return _dispatch(function, args, kwargs or {})

    def numpy(self, force=False):
        assert force, "numpy cannot read device memory"
        DeviceTensor.host_copy_count += 1
        return self.cpu_data.numpy(force=True).copy()

    def tolist(self):
        DeviceTensor.host_copy_count += 1
        return self.cpu_data.tolist()


class _FactoryMode(TorchDispatchMode):
    """Intercepts the operators that create a device tensor without taking one."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return _dispatch(function, args, kwargs or {})


def _dispatch(function, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    on_device = any(isinstance(tensor, DeviceTensor) for tensor in tensors)
    if on_device:
        assert all(isinstance(t, DeviceTensor) or not t.ndim for t in tensors), function
        DeviceTensor.host_copy_count += function.overloadpacket.__name__ in _SYNCHRONIZING_OPERATORS
    if function is torch.ops.aten.to.device:
        on_device, args = args[1] == DEVICE, (args[0].clone(), _CPU, *args[2:])
    elif kwargs.get("device"):
        on_device, kwargs = kwargs["device"] == DEVICE, kwargs | {"device": _CPU}
    args, kwargs = tree_map_only(DeviceTensor, lambda tensor: tensor.cpu_data, (args, kwargs))
    result = function(*args, **kwargs)
    return tree_map_only(torch.Tensor, DeviceTensor, result) if on_device else result


@contextmanager
def use_fake_gpu():
    """Yield the name of a device on which models can be loaded and run, in float32."""
    autocast = torch.autocast
    with (
        patch.object(device, "resolve_device", torch.device),
        patch.object(torch, "autocast", lambda *_, **__: autocast("cpu", enabled=False)),
        _FactoryMode(),
    ):
        yield DEVICE.type
