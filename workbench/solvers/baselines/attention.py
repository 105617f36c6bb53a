"""Attention's baselines: each back end of PyTorch's scaled_dot_product_attention, and plain NumPy.

Trials are timed with every key length full, so these ignore `kv_lengths`, and pay nothing for them.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from workbench.core.units import round_up
from workbench.graph.problem import Problem
from workbench.ops.attention.masks import Mask
from workbench.ops.attention.settings import Sizes, scale_of
from workbench.ops.base import Call
from workbench.solvers.baselines.call import LibraryCall

_BACK_ENDS = {
    "CUDNN_ATTENTION": "cuDNN",
    "FLASH_ATTENTION": "FlashAttention",
    "EFFICIENT_ATTENTION": "memory-efficient",
    "MATH": "math",
}
# A larger mask is built only if no call without one is right.
_LARGEST_QUICK_MASK = 1 << 28
# With more queries, one head fills a tile, and sharing it with the rest of its group gains nothing.
_MOST_FOLDED_QUERIES = 64
_NUMPY_QUERIES = 256


class SdpaCalls:
    """Masks are prepared outside the timing, as a model prepares them once for all its layers."""

    def __init__(self, torch: Any, problem: Problem, inputs: Sequence[Any], out: Any) -> None:
        self._torch, self._out, self._scale = torch, out, scale_of(problem.call)
        sizes, given = Sizes.of(problem.call), problem.attributes
        # The library gets only the keys that some query sees, since slicing costs a user nothing.
        first, end = given.mask.key_ranges(sizes.queries, sizes.keys, [0, sizes.queries - 1])
        keys = slice(int(first[0]), int(end[1]))
        self._q, self._k, self._v = inputs[0], inputs[1][:, :, keys], inputs[2][:, :, keys]
        self._queries, self._keys, self._group = (
            sizes.queries,
            self._k.shape[2],
            sizes.heads // sizes.kv_heads,
        )
        self._mask: Mask = given.mask.simplified(self._queries, self._keys, has_lengths=False)
        if self._queries == 1:
            self._mask = Mask()
        self._bare_calls: dict[tuple[str, bool, bool], Callable[[], Any]] = {}
        self._bias = None
        if given.bias:
            bias = inputs[given.bias][(None,) * (4 - inputs[given.bias].ndim)]
            self._bias = bias.expand(-1, -1, sizes.queries, sizes.keys)[..., keys]

    def tiers(self) -> Iterator[list[LibraryCall]]:
        own, fused = list(self._calls_with_their_own_mask()), list(self._fused_calls())
        is_quick = self._queries * self._keys <= _LARGEST_QUICK_MASK
        yield from [own + fused] if is_quick or not own else [own, fused]
        yield [self._call(_BACK_ENDS["MATH"], partial(self._sdpa, "MATH"))]

    def _fused_calls(self) -> Iterator[LibraryCall]:
        ways: dict[str, dict[str, bool]] = {"": {}}
        if self._needs_dense_mask and self._mask.is_causal and not self._mask.bottom_right:
            ways[", with is_causal beside the mask"] = {"skips_tiles": True}
        if self._group > 1 and self._queries <= _MOST_FOLDED_QUERIES:
            ways[", with a group's heads as more queries"] = {"folds_heads": True}
        for back_end in list(_BACK_ENDS)[:3] if self._q.is_cuda else ["FLASH_ATTENTION"]:
            for words, options in ways.items():
                yield self._call(_BACK_ENDS[back_end] + words, partial(self._sdpa, back_end, **options))

    def _calls_with_their_own_mask(self) -> Iterator[LibraryCall]:
        """The kernels under SDPA take windows and the bottom-right alignment, and skip what those hide."""
        if not self._q.is_cuda or not self._needs_dense_mask or self._bias is not None:
            return
        if self._q.element_size() == 2 and (self._mask.bottom_right or self._queries == self._keys):
            yield self._call("FlashAttention, with its own mask", self._flash_with_mask)
        elif self._mask.is_causal:
            yield self._call("memory-efficient, with its own mask", self._efficient_with_mask)

    @property
    def _needs_dense_mask(self) -> bool:
        return self._bias is not None or self._mask not in (Mask(), Mask(right=0))

    @cached_property
    def _dense_mask(self) -> Any:
        torch, bias, like = self._torch, self._bias, {"dtype": self._q.dtype, "device": self._q.device}
        if bias is None:
            bias = torch.zeros((1, 1, 1, 1), **like)
        elif not bias.is_floating_point():
            bias = torch.where(_without_repeats(bias) != 0, 0.0, -torch.inf)
        dense = _without_repeats(bias).to(**like)
        if self._mask.hides_keys:
            ranges = self._mask.key_ranges(self._queries, self._keys)
            first, end = (torch.as_tensor(each[:, None], device=self._q.device) for each in ranges)
            keys = torch.arange(self._keys, device=self._q.device)
            dense = torch.where((first <= keys) & (keys < end), dense, -torch.inf)
        return _with_padded_rows(dense, self._keys).expand(-1, -1, self._queries, -1)

    @cached_property
    def _folded_mask(self) -> Any:
        dense = _without_repeats(self._dense_mask)
        if dense.shape[1:3] != (1, 1):
            heads = max(dense.shape[1], self._group)
            dense = dense.expand(-1, heads, self._queries, -1).unflatten(1, (-1, self._group)).flatten(2, 3)
        return _with_padded_rows(dense, self._keys).expand(-1, -1, self._group * self._queries, -1)

    def _operands(self, back_end: str, *, is_grouped: bool = True) -> list[Any]:
        """Q, K and V, each copied if the back end would refuse it. The copies are timed."""
        operands = [self._q, self._k, self._v]
        if back_end == "MATH":
            return operands
        if back_end == "EFFICIENT_ATTENTION" and is_grouped and self._group > 1:
            operands[1:] = (each.repeat_interleave(self._group, 1) for each in operands[1:])
        least = max(each.shape[-1] for each in operands) if back_end == "FLASH_ATTENTION" else 0
        unit = 16 // self._q.element_size() if self._q.is_cuda else 1
        return [_aligned(each, round_up(max(each.shape[-1], least), unit), unit) for each in operands]

    def _sdpa(self, back_end: str, skips_tiles: bool = False, folds_heads: bool = False) -> Any:
        way = (back_end, skips_tiles, folds_heads)
        if way in self._bare_calls:
            return self._bare_calls[way]()
        from torch.nn.attention import SDPBackend, sdpa_kernel

        q, k, v = self._operands(back_end, is_grouped=not folds_heads)
        mask = {"is_causal": self._mask.is_causal}
        if folds_heads:
            q = q.unflatten(1, (-1, self._group)).flatten(2, 3)
            mask = {"attn_mask": self._folded_mask} if self._mask.hides_keys or self._bias is not None else {}
        elif self._needs_dense_mask:
            mask = {"attn_mask": self._dense_mask, "is_causal": skips_tiles}
        sdpa = self._torch.nn.functional.scaled_dot_product_attention
        call = partial(sdpa, q, k, v, scale=self._scale, enable_gqa=k.shape[1] != q.shape[1], **mask)
        with sdpa_kernel(getattr(SDPBackend, back_end)):
            result = call()
        # The CPU's clock would count all this Python, and there SDPA takes flash whenever it can.
        has_copy = [x.data_ptr() for x in (q, k, v)] != [x.data_ptr() for x in (self._q, self._k, self._v)]
        if not q.is_cuda and back_end == "FLASH_ATTENTION" and not has_copy:
            self._bare_calls[way] = call
        return result

    def _flash_with_mask(self) -> Any:
        q, k, v = (each.transpose(1, 2) for each in self._operands("FLASH_ATTENTION"))
        left, right = (-1 if side is None else side for side in self._mask[:2])
        sizes = (None, None, self._queries, self._keys)
        window = {"window_size_left": left, "window_size_right": right, "scale": self._scale}
        flash = self._torch.ops.aten._flash_attention_forward
        return flash(q, k, v, *sizes, 0.0, self._mask.is_causal, False, **window)[0].transpose(1, 2)

    def _efficient_with_mask(self) -> Any:
        q, k, v = (each.transpose(1, 2) for each in self._operands("EFFICIENT_ATTENTION"))
        left, _, is_bottom_right = self._mask
        options = {"scale": self._scale, "window_size": None if left is None else left + 1}
        efficient = self._torch.ops.aten._efficient_attention_forward
        return efficient(q, k, v, *[None] * 5, 0.0, 2 if is_bottom_right else 1, **options)[0].transpose(1, 2)

    def _call(self, name: str, run: Callable[[], Any]) -> LibraryCall:
        def launch() -> None:
            self._result = run().to(self._out.dtype)

        def publish() -> None:
            self._out.copy_(self._result[..., : self._out.shape[-1]].reshape(self._out.shape))

        return LibraryCall(name, launch, publish, is_single=True)


def numpy_attention(call: Call, q: Any, k: Any, v: Any, *optional: Any) -> np.ndarray:
    """A block of queries at a time, over the keys that the block sees."""
    sizes, given = Sizes.of(call), call.attributes
    grouped = (sizes.batch, sizes.kv_heads, sizes.heads // sizes.kv_heads, sizes.queries)
    q, out = (
        q.reshape(*grouped, -1) * np.float32(scale_of(call)),
        np.empty((*grouped, sizes.value_dim), q.dtype),
    )
    if given.bias:
        is_mask = call.operands[given.bias].dtype == "u8"
        bias = np.where(optional[0], np.float32(0), np.float32(-np.inf)) if is_mask else optional[0]
        bias = np.broadcast_to(bias, (sizes.batch, sizes.heads, sizes.queries, sizes.keys))
        bias = bias.reshape(*grouped, sizes.keys)
    firsts, ends = given.mask.key_ranges(sizes.queries, sizes.keys)
    for start in range(0, sizes.queries, _NUMPY_QUERIES):
        rows = slice(start, start + _NUMPY_QUERIES)
        first, end = firsts[rows, None], ends[rows, None]
        keys = slice(first.min(), end.max())
        positions = np.arange(keys.start, keys.stop)
        is_hidden = (positions < first) | (positions >= end)
        for head in np.ndindex(grouped[:2]):
            scores = q[head][:, rows] @ k[head][keys].T
            if given.bias:
                scores += bias[head][:, rows, keys]
            if given.mask.hides_keys:
                np.copyto(scores, -np.inf, where=is_hidden)
            scores -= scores.max(-1, keepdims=True, initial=np.finfo(q.dtype).min)
            weights = np.exp(scores, out=scores)
            # A row that sees any key sums to at least 1.
            out[head][:, rows] = weights @ v[head][keys] / np.maximum(weights.sum(-1, keepdims=True), 1)
    return out.reshape(call.output.shape)


def _without_repeats(tensor: Any) -> Any:
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def _with_padded_rows(mask: Any, keys: int) -> Any:
    """SDPA would otherwise pad a mask's rows on each call."""
    return mask.new_zeros((*mask.shape[:-1], round_up(keys, 16)))[..., :keys].copy_(mask)


def _aligned(tensor: Any, width: int, unit: int) -> Any:
    """With contiguous rows of `width` that start on multiples of `unit`. Zeros change no product."""
    *outer, step = tensor.stride()
    if (tensor.shape[-1], step) == (width, 1) and not any(
        n % unit for n in (*outer, tensor.storage_offset())
    ):
        return tensor
    allocate = tensor.new_empty if tensor.shape[-1] == width else tensor.new_zeros
    copy = allocate((*tensor.shape[:-1], width))
    copy[..., : tensor.shape[-1]] = tensor
    return copy
