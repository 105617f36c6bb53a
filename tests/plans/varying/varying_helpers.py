"""Calls a plan whose sizes vary on arrays that end where their memory does."""

import ctypes
import mmap

import numpy as np
import torch

from workbench.tensors.dims import resolved

_TORCH = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "s32": torch.int32,
    "s8": torch.int8,
    "s4": torch.int8,
    "u8": torch.uint8,
}
_TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2}
_GUARD = 1 << 16
_MARK = 0xFF  # NaN in every float type


def fenced(shape, strides, dtype, engine):
    """An array, and the bytes after it. On the CPU, to read or write past its end is a fault."""
    span = 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True)) if all(shape) else 0
    nbytes = span * dtype.itemsize
    if engine == "cuda":
        memory = torch.full((nbytes + _GUARD,), _MARK, dtype=torch.uint8, device="cuda")
    else:
        end = -(-(nbytes + 1) // mmap.PAGESIZE) * mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, end + _GUARD), np.uint8)
        pages[:] = _MARK
        assert not ctypes.CDLL(None).mprotect(
            ctypes.c_void_p(pages.ctypes.data + end), ctypes.c_size_t(_GUARD), 0
        )
        memory = torch.from_numpy(pages[end - nbytes : end])
    array = memory[:nbytes].view(dtype) if nbytes else torch.empty(0, dtype=dtype, device=engine)
    return array.as_strided(shape, strides), memory[nbytes:]


def _array_for(tensor, most, strides, sizes, engine):
    shape = resolved(tensor.shape, sizes)
    strides = strides or type(most)(shape, most.dtype, most.layout).strides
    return fenced(shape, strides, _TORCH[most.dtype], engine)


def check_call(plan, graph, expected, **sizes):
    """`expected` takes the inputs by name, in f64, and gives y or a dict. Integers are from 1 to 3."""
    random, engine, inputs = torch.Generator().manual_seed(sum(sizes.values())), plan.engine, {}
    for name, node in graph.inputs.items():
        inputs[name] = x = _array_for(node, node.spec, node.attributes.get("strides"), sizes, engine)[0]
        is_float = x.is_floating_point()
        x.copy_(
            torch.randn(x.shape, generator=random)
            if is_float
            else torch.randint(1, 4, x.shape, generator=random)
        )
    outputs = {
        name: _array_for(o.tensor, o.spec, o.strides, sizes, engine) for name, o in graph.outputs.items()
    }
    # Whatever the padding holds must not matter.
    workspace = torch.full((plan.workspace_size,), _MARK, dtype=torch.uint8, device=engine)
    plan(inputs | {name: y for name, (y, _) in outputs.items()}, workspace=workspace)
    wanted = expected(**{name: x.double() for name, x in inputs.items()})
    for name, (y, after) in outputs.items():
        right = wanted[name] if isinstance(wanted, dict) else wanted
        tolerance = max(_TOLERANCES.get(x.dtype, 1e-4) for x in [y, *inputs.values()])
        scale = float(right.nan_to_num(0, 0, 0).abs().max()) if right.numel() else 0
        message = f"{name} at {sizes}, by {plan.solvers} with {plan.configs}\n"
        torch.testing.assert_close(
            y.double(), right, rtol=0, atol=tolerance * scale, equal_nan=True, msg=message.__add__
        )
        assert (after == _MARK).all(), message
