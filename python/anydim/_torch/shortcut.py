"""Finds the calls with which PyTorch's dispatcher would do nothing but run the kernel.

For an operator that is written in Python, the way through the dispatcher takes as long as all the rest of a small call,
and decoding makes such a call in each layer.
"""

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet

# Those of a dense tensor, and of a thread that is simply running. Any other key, such as that of a fake tensor, a
# negated view, vmap, a tracer or a dispatch mode, has work to do.
_HARMLESS = "CPU CUDA AutogradCPU AutogradCUDA AutocastCPU AutocastCUDA ADInplaceOrView BackendSelect"
_HARMLESS_BITS = 0
for _name in _HARMLESS.split():
    _HARMLESS_BITS |= DispatchKeySet(getattr(DispatchKey, _name)).raw_repr()


def may_skip_dispatcher(*tensors: Tensor | None) -> bool:
    if (
        torch.compiler.is_compiling()
        or torch.overrides.has_torch_function(tensors)
        or torch._C._autograd._profiler_enabled()
    ):
        return False
    records_gradients = torch.is_grad_enabled()
    bits: int = torch._C._dispatch_tls_local_include_set().raw_repr()
    for tensor in tensors:
        if tensor is not None:
            if records_gradients and tensor.requires_grad:
                return False
            bits |= torch._C._dispatch_keys(tensor).raw_repr()
    return not bits & ~_HARMLESS_BITS
