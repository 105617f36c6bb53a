"""Texture objects, each over its own copy of an array."""

import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from cuda.bindings import driver as bindings

from workbench.core.errors import LimitError
from workbench.engines.base import Buffer, Sampling
from workbench.engines.cuda.driver import checked

_REFUSALS = (bindings.CUresult.CUDA_ERROR_INVALID_VALUE, bindings.CUresult.CUDA_ERROR_OUT_OF_MEMORY)


def make_texture(values: np.ndarray, sampling: Sampling) -> Buffer:
    """`values` are row-major. The buffer's pointer is the object's handle."""
    with ExitStack() as held:

        def own(result: tuple[Any, ...], destroy: Callable[[Any], object]) -> Any:
            if result[0] in _REFUSALS:
                raise LimitError(f"The GPU cannot hold a texture of {values.shape}: {result[0].name}.")
            held.callback(destroy, made := checked(result))
            return made

        resource = bindings.CUDA_RESOURCE_DESC()
        if sampling.linear_memory:
            pointer = own(bindings.cuMemAlloc(values.nbytes), bindings.cuMemFree)
            checked(bindings.cuMemcpyHtoD(pointer, values.ctypes.data, values.nbytes))
            resource.resType, linear = bindings.CUresourcetype.CU_RESOURCE_TYPE_LINEAR, resource.res.linear
            linear.devPtr, linear.sizeInBytes = pointer, values.nbytes
            linear.format, linear.numChannels = _format(values.dtype), sampling.lanes
        else:
            extent = _extent(values, sampling)
            array = own(bindings.cuArray3DCreate(extent), bindings.cuArrayDestroy)
            checked(bindings.cuMemcpy3D(_copy(values, array, extent)))
            resource.resType = bindings.CUresourcetype.CU_RESOURCE_TYPE_ARRAY
            resource.res.array.hArray = array
        checked(bindings.cuStreamSynchronize(0))  # a copy from pageable memory may return before it lands
        handle = own(
            bindings.cuTexObjectCreate(resource, _sampler(sampling), None), bindings.cuTexObjectDestroy
        )
        texture = Buffer(int(handle), values.nbytes)
        context = checked(bindings.cuCtxGetCurrent())
        weakref.finalize(texture, _release, context, held.pop_all()).atexit = False
        return texture


def _release(context: Any, held: ExitStack) -> None:
    """It may run in any thread. After a fault the calls fail, and the context frees the memory."""
    if not bindings.cuCtxPushCurrent(context)[0]:
        held.close()
        bindings.cuCtxPopCurrent()


def _format(dtype: np.dtype) -> Any:
    name = {"float16": "HALF", "float32": "FLOAT"}.get(dtype.name)
    name = name or f"{'UN' * (dtype.kind == 'u')}SIGNED_INT{8 * dtype.itemsize}"
    return getattr(bindings.CUarray_format, f"CU_AD_FORMAT_{name}")


def _extent(values: np.ndarray, sampling: Sampling) -> Any:
    """An axis that it lacks has the size 0, and layers are always the depth."""
    sizes = list(values.shape[: values.ndim - (sampling.lanes > 1)][::-1])
    if sampling.layered and len(sizes) == 2:
        sizes.insert(1, 0)
    extent = bindings.CUDA_ARRAY3D_DESCRIPTOR()
    extent.Width, extent.Height, extent.Depth = (*sizes, 0, 0)[:3]
    extent.Format, extent.NumChannels = _format(values.dtype), sampling.lanes
    extent.Flags = bindings.CUDA_ARRAY3D_LAYERED * sampling.layered
    return extent


def _copy(values: np.ndarray, array: Any, extent: Any) -> Any:
    copy = bindings.CUDA_MEMCPY3D()
    copy.srcMemoryType, copy.srcHost = bindings.CUmemorytype.CU_MEMORYTYPE_HOST, values.ctypes.data
    copy.dstMemoryType, copy.dstArray = bindings.CUmemorytype.CU_MEMORYTYPE_ARRAY, array
    copy.WidthInBytes = copy.srcPitch = extent.Width * extent.NumChannels * values.itemsize
    copy.Height = copy.srcHeight = max(extent.Height, 1)
    copy.Depth = max(extent.Depth, 1)
    return copy


def _sampler(sampling: Sampling) -> Any:
    sampler = bindings.CUDA_TEXTURE_DESC()
    modes = (*sampling.address, "clamp", "clamp")[:3]
    sampler.addressMode = [getattr(bindings.CUaddress_mode, f"CU_TR_ADDRESS_MODE_{m.upper()}") for m in modes]
    sampler.filterMode = getattr(bindings.CUfilter_mode, f"CU_TR_FILTER_MODE_{sampling.filter.upper()}")
    sampler.flags = bindings.CU_TRSF_NORMALIZED_COORDINATES * sampling.normalized_coords
    sampler.flags |= bindings.CU_TRSF_READ_AS_INTEGER * (not sampling.normalized_values)
    return sampler
