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
    # For a kernel whose compiler has chosen these: a CUtensorMapDataType and a CUtensorMapSwizzle.
    dtype_code: int | None = field(default=None, kw_only=True)
    swizzle_code: int | None = field(default=None, kw_only=True)
    may_fetch_ahead: bool = field(default=True, kw_only=True)
    pads_with_nan: bool = field(default=False, kw_only=True)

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

    dtypes, dtype, swizzle = bindings.CUtensorMapDataType, layout.dtype_code, layout.swizzle_code
    strides = layout.strides or (0,)  # the driver refuses a null array, even where it reads none of it
    tensor = (
        getattr(dtypes, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * layout.itemsize}")
        if dtype is None
        else dtypes(dtype),
        len(layout.sizes),
        pointer,
        [bindings.cuuint64_t(size) for size in layout.sizes],
        [bindings.cuuint64_t(layout.itemsize * stride) for stride in strides],
    )
    # Fetching a row's next line too streams faster, unless the rows straddle lines.
    fetches_ahead = (
        layout.may_fetch_ahead
        and not isinstance(layout, Im2colMap)
        and layout.itemsize * strides[0] % 128 == 0
    )
    promotions = bindings.CUtensorMapL2promotion
    options = (
        bindings.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        bindings.CUtensorMapSwizzle(
            _SWIZZLE_CODES[layout.itemsize * layout.box[0]] if swizzle is None else swizzle
        ),
        getattr(promotions, f"CU_TENSOR_MAP_L2_PROMOTION_L2_{256 if fetches_ahead else 128}B"),
        bindings.CUtensorMapFloatOOBfill(int(layout.pads_with_nan)),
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
