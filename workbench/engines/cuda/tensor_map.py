"""TMA descriptors: the 128 bytes that tell Hopper's copy engine how a tensor lies in memory."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache

_NBYTES = 128
_SWIZZLE_CODES = {32: 1, 64: 2, 128: 3}
_UNSIGNED_CODES = {1: 0, 2: 1, 4: 2, 8: 4}
_PROMOTE_128_BYTES, _PROMOTE_256_BYTES = 2, 3

Encoder = Callable[["TensorMap", int], bytes]
_encoder: ContextVar[Encoder | None] = ContextVar("encoder", default=None)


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
        return (_encoder.get() or _encode)(self, pointer)

    @property
    def data_type(self) -> int:
        return _UNSIGNED_CODES[self.itemsize] if self.dtype_code is None else self.dtype_code

    @property
    def swizzle(self) -> int:
        return _SWIZZLE_CODES[self.itemsize * self.box[0]] if self.swizzle_code is None else self.swizzle_code

    @property
    def byte_strides(self) -> tuple[int, ...]:
        """The driver refuses a null array, even where it reads none of it."""
        return tuple(self.itemsize * stride for stride in self.strides or (0,))

    @property
    def element_steps(self) -> tuple[int, ...]:
        return (1,) * len(self.box)

    @property
    def l2_promotion(self) -> int:
        """Fetching a row's next line too streams faster, unless the rows straddle lines."""
        fetches_ahead = self.may_fetch_ahead and self.byte_strides[0] % 128 == 0
        return _PROMOTE_256_BYTES if fetches_ahead else _PROMOTE_128_BYTES

    @property
    def is_small(self) -> bool:
        outer = zip(self.sizes[1:], self.strides, strict=True)
        return self.itemsize * (self.sizes[0] + sum((size - 1) * s for size, s in outer)) < 128 << 10


@dataclass(frozen=True)
class Im2colMap(TensorMap):
    """Of (channels, spatial axes..., images). The box is (channels, pixels).

    Along each spatial axis a window's corner runs from `lower` to `size - 1 + upper`, in `steps`.
    """

    lower: tuple[int, ...]
    upper: tuple[int, ...]
    steps: tuple[int, ...]

    @property
    def element_steps(self) -> tuple[int, ...]:
        return (1, *self.steps, 1)

    @property
    def l2_promotion(self) -> int:
        return _PROMOTE_128_BYTES


@contextmanager
def encoding_with(encoder: Encoder) -> Iterator[None]:
    """Stands in for the driver, in this thread. An export has no addresses yet, so it only takes notes."""
    token = _encoder.set(encoder)
    try:
        yield
    finally:
        _encoder.reset(token)


@lru_cache(maxsize=1024)
def _encode(layout: TensorMap, pointer: int) -> bytes:
    from cuda.bindings import driver as bindings

    from workbench.engines.cuda.driver import checked

    def words(values: tuple[int, ...]) -> list[object]:
        return [bindings.cuuint32_t(value) for value in values]

    tensor = (
        bindings.CUtensorMapDataType(layout.data_type),
        len(layout.sizes),
        pointer,
        [bindings.cuuint64_t(size) for size in layout.sizes],
        [bindings.cuuint64_t(stride) for stride in layout.byte_strides],
    )
    options = (
        words(layout.element_steps),
        bindings.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        bindings.CUtensorMapSwizzle(layout.swizzle),
        bindings.CUtensorMapL2promotion(layout.l2_promotion),
        bindings.CUtensorMapFloatOOBfill(int(layout.pads_with_nan)),
    )
    if isinstance(layout, Im2colMap):
        walk = (list(layout.lower), list(layout.upper), *layout.box)
        encoded = checked(bindings.cuTensorMapEncodeIm2col(*tensor, *walk, *options))
    else:
        encoded = checked(bindings.cuTensorMapEncodeTiled(*tensor, words(layout.box), *options))
    raw = bytearray(ctypes.string_at(encoded.getPtr(), _NBYTES))
    # CUTLASS clears this bit for small tensors on drivers up to 13.1, and does not say why.
    if layout.is_small and checked(bindings.cuDriverGetVersion()) <= 13010:
        raw[8 + 21 // 8] &= ~(1 << 21 % 8)
    return bytes(raw)
