"""TMA descriptors: the 128 bytes that tell Hopper's copy engine how a tensor lies in memory."""

import ctypes
from dataclasses import dataclass, field
from functools import lru_cache

_NBYTES = 128
_SWIZZLE_CODES = {32: 1, 64: 2, 128: 3}


@dataclass(frozen=True)
class TensorMap:
    """Axes are innermost first, and the box's rows are swizzled over their width."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # in elements, from the second axis on
    box: tuple[int, ...]
    itemsize: int = field(default=2, kw_only=True)

    def encode(self, pointer: int) -> bytes:
        return _encode(self, pointer)


@dataclass(frozen=True)
class Im2colMap(TensorMap):
    """Of (channels, spatial axes..., images). The box is (channels, pixels).

    Along each spatial axis a window's corner runs from `lower` to `size - 1 + upper`, in `steps`.
    """

    lower: tuple[int, ...]
    upper: tuple[int, ...]
    steps: tuple[int, ...]


@lru_cache(maxsize=1024)
def _encode(layout: TensorMap, pointer: int) -> bytes:
    from cuda.bindings import driver as bindings

    from workbench.engines.cuda.driver import checked

    def words(values: tuple[int, ...]) -> list[object]:
        return [bindings.cuuint32_t(value) for value in values]

    tensor = (
        getattr(bindings.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * layout.itemsize}"),
        len(layout.sizes),
        pointer,
        [bindings.cuuint64_t(size) for size in layout.sizes],
        [bindings.cuuint64_t(layout.itemsize * stride) for stride in layout.strides],
    )
    # Fetching a row's next line too streams faster, unless the rows straddle lines.
    fetches_ahead = not isinstance(layout, Im2colMap) and layout.itemsize * layout.strides[0] % 128 == 0
    promotions = bindings.CUtensorMapL2promotion
    options = (
        bindings.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        bindings.CUtensorMapSwizzle(_SWIZZLE_CODES[layout.itemsize * layout.box[0]]),
        getattr(promotions, f"CU_TENSOR_MAP_L2_PROMOTION_L2_{256 if fetches_ahead else 128}B"),
        bindings.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if isinstance(layout, Im2colMap):
        walk = (list(layout.lower), list(layout.upper), *layout.box, words((1, *layout.steps, 1)))
        encoded = checked(bindings.cuTensorMapEncodeIm2col(*tensor, *walk, *options))
    else:
        steps = words((1,) * len(layout.box))
        encoded = checked(bindings.cuTensorMapEncodeTiled(*tensor, words(layout.box), steps, *options))
    raw = bytearray(ctypes.string_at(encoded.getPtr(), _NBYTES))
    span = layout.sizes[0] + sum(
        (size - 1) * s for size, s in zip(layout.sizes[1:], layout.strides, strict=True)
    )
    # CUTLASS clears this bit for small tensors on drivers up to 13.1, and does not say why.
    if layout.itemsize * span < 128 << 10 and checked(bindings.cuDriverGetVersion()) <= 13010:
        raw[8 + 21 // 8] &= ~(1 << 21 % 8)
    return bytes(raw)
