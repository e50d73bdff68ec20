"""A device that is not the CPU, for hosts without a GPU. It computes on the CPU, but like a GPU it
refuses to mix with host tensors, and it counts the times that the host would wait for it.
It also refuses the shapes that CUDA fails on."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
DEVICE = torch.device("meta")
_WAITS = {"_local_scalar_dense", "item", "is_nonzero", "nonzero", "masked_select", "_unique2"}
_TAKE_HOST_INDICES = {"index", "index_put_", "copy_"}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        with torch.inference_mode(False):
            made = torch.Tensor._make_wrapper_subclass(
                cls,
                held.shape,
                held.stride(),
                held.storage_offset(),
                dtype=held.dtype,
                device=DEVICE,
            )
        made.held = held
        return made

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise AssertionError("used outside StandInGpu")

    def tolist(self):
        return self.cpu().tolist()


class StandInGpu(TorchDispatchMode):
    waits = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.overloadpacket.__name__, dict(kwargs or {})
        leaves = tree_leaves([args, kwargs])
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        devices = [leaf for leaf in leaves if isinstance(leaf, torch.device)]
        from_device = any(isinstance(tensor, OnDevice) for tensor in tensors)
        to_device = devices[0] == DEVICE if devices else from_device
        if name == "gru":  # its batch sizes belong on the host
            tensors = [tensor for tensor in tensors if tensor.is_floating_point()]
        if from_device and name not in _TAKE_HOST_INDICES:
            strays = [t for t in tensors if not isinstance(t, OnDevice) and t.dim()]
            assert not strays, f"{function} mixes devices"
        assert from_device <= (name != "index" or isinstance(args[0], OnDevice)), "host[device]"
        if from_device and "scaled_dot_product" in name:
            assert len(args[0]) <= 65_535, "too many rows for CUDA's attention kernels"
        if from_device and name in ("bmm", "matmul") and min(args[0].dim(), args[1].dim()) > 2:
            assert args[0].shape[-1] > 1, "torch compiles this outer product with Triton"
        by_mask = name == "index" and any(t.dtype == torch.bool for t in tensors[1:])
        self.waits += from_device and (name in _WAITS or by_mask or not to_device)

        def unwrap(leaf):
            if isinstance(leaf, torch.device):
                return torch.device("cpu")
            return leaf.held if isinstance(leaf, OnDevice) else leaf

        def wrap(leaf):
            return OnDevice(leaf) if to_device and isinstance(leaf, torch.Tensor) else leaf

        return tree_map(wrap, function(*tree_map(unwrap, args), **tree_map(unwrap, kwargs)))


def move(module):
    for part in module.modules():
        for name, weight in list(part._parameters.items()):
            del part._parameters[name]
            setattr(part, name, None if weight is None else OnDevice(weight.detach().clone()))
    return module
