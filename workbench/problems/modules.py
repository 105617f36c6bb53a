"""The problems that a PyTorch module runs. Only this file and dataflow.py import torch."""

import contextlib
import inspect
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.nn import functional as F
from torch.nn.attention.bias import CausalBias, CausalVariant
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from workbench.core.errors import Error
from workbench.ops.attention.op import LARGEST_HEAD
from workbench.problems.benchdnn.attention import Attention
from workbench.problems.benchdnn.bnorm import Bnorm
from workbench.problems.benchdnn.conv import Axis, Conv
from workbench.problems.benchdnn.descriptors import make_label
from workbench.problems.benchdnn.drivers import Descriptor, Entry
from workbench.problems.benchdnn.gated import Gated
from workbench.problems.benchdnn.matmul import Matmul, matmul_of
from workbench.problems.benchdnn.rotary import Rotary
from workbench.problems.benchdnn.rows import Rows
from workbench.problems.dataflow import Dataflow, Gate, Rotation, Value
from workbench.tensors.dtypes import COMMON, as_f32, spell_dtype
from workbench.tensors.specs import Shape, TensorSpec, row_major

# The position of each matmul's first operand. An argument before it is added to the product.
_PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "_int_mm": 0, "_scaled_mm": 0, "addmm": 1, "baddbmm": 1, "addmv": 1}
_PRODUCTS |= {"_addmm_activation": 1}
_SDPA = F.scaled_dot_product_attention
_REDUCTIONS = (torch.mean, torch.Tensor.mean, torch.amax, torch.Tensor.amax)


def read_module(module: Any, example: Any) -> list[Entry]:
    """Runs it once, and leaves its buffers, the example and the random generators as they were."""
    if example is None:
        raise Error(
            "A module needs an example input: read_problems(module, x). Several go in a tuple or a dict."
        )
    recorder = _Recorder()
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))  # which would hide the products inside `linear`
        stack.enter_context(torch.no_grad())
        stack.enter_context(_state_kept(module))
        stack.enter_context(_layers_unfused(module))
        stack.enter_context(mock.patch("torch.nn.attention.bias.CausalBias", _UnrecordedCausalBias))
        example = _pytree.tree_map_only(torch.Tensor, torch.clone, example)
        args = () if isinstance(example, Mapping) else example if isinstance(example, tuple) else (example,)
        for name, layer in module.named_modules():
            if not isinstance(layer, torch.jit.ScriptModule):
                stack.callback(layer.register_forward_pre_hook(recorder.entering(name)).remove)
                stack.callback(layer.register_forward_hook(recorder.leaving, always_call=True).remove)
        try:
            with recorder, _WholeCalls(recorder):
                module(*args, **(example if isinstance(example, Mapping) else {}))
        except Exception as error:  # the user's own code
            raise Error(f"The module failed on the example input: {type(error).__name__}: {error}") from error
    return recorder.entries()


@contextlib.contextmanager
def _state_kept(module: Any) -> Iterator[None]:
    buffers = [(each, each.clone()) for each in module.buffers() if not torch.nn.parameter.is_lazy(each)]
    devices = {each.device.index for each in module.parameters() if each.is_cuda}
    try:
        with torch.random.fork_rng(devices):
            yield
    finally:
        for buffer, saved in buffers:
            if buffer.shape == saved.shape and not buffer.is_inference():
                buffer.copy_(saved)


@contextlib.contextmanager
def _layers_unfused(module: Any) -> Iterator[None]:
    """Whole attention and recurrent layers would otherwise each run as one opaque operation."""
    backends = (torch.backends.mkldnn, torch.backends.cudnn)
    were_on, was_fast = [backend.enabled for backend in backends], torch.backends.mha.get_fastpath_enabled()
    is_recurrent = any(isinstance(layer, torch.nn.RNNBase) for layer in module.modules())
    try:
        torch.backends.mha.set_fastpath_enabled(False)
        for backend in backends if is_recurrent else ():
            backend.enabled = False
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fast)
        for backend, was_on in zip(backends, were_on, strict=True):
            backend.enabled = was_on


class _UnrecordedCausalBias(CausalBias):
    """PyTorch cannot construct its own under a dispatch mode, as `causal_lower_right` in a forward would."""

    def __new__(cls, *args: Any) -> Any:
        with _disable_current_modes():
            return CausalBias(*args)


class _Layer(NamedTuple):
    """A module that is running."""

    name: str
    module: Any
    inputs: tuple[Any, ...]

    @property
    def written_out_rms_eps(self) -> float | None:
        """Its eps, if it is an RMSNorm that spells out its arithmetic, as those of `transformers` do."""
        is_named_so = type(self.module).__name__.lower().endswith("rmsnorm") and self.inputs
        return (
            getattr(self.module, "variance_epsilon", getattr(self.module, "eps", None))
            if is_named_so
            else None
        )


class _Product(NamedTuple):
    """A matmul as it was listed, which a gate may later take over."""

    descriptor: Matmul
    choice: dict[str, str]
    first_operand: Value


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self._layers = [_Layer("", None, ())]
        self._is_paused = False
        self._dataflow = Dataflow()
        self._names: dict[tuple[Descriptor, Any], str] = {}
        self._counts: Counter[tuple[Descriptor, Any]] = Counter()

    def entering(self, name: str) -> Any:
        return lambda module, inputs: self._layers.append(_Layer(name, module, inputs))

    def leaving(self, *_: Any) -> None:
        self._layers.pop()

    def entries(self) -> list[Entry]:
        """Each distinct problem, named after the first layer that ran it."""
        return [
            Entry(key[0]._replace(label=make_label(self._names[key], count)), dict(key[1]))
            for key, count in self._counts.items()
            if count
        ]

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = was_paused

    def sdpa(
        self,
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        **options: Any,
    ) -> Any:
        """Runs F.scaled_dot_product_attention, and lists it as one problem whichever back end takes it."""
        with self.paused():
            result = _SDPA(query, key, value, attn_mask, dropout_p, is_causal, **options)
        self._attention(query, key, value, result, attn_mask, is_causal, options.get("scale"))
        return result

    def rms_norm(self, input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> None:
        self._rows("rms_norm", input, input, range(-len(normalized_shape), 0), eps, C=weight)

    def reduction(
        self, operation: str, result: Any, input: Any, dim: Any = None, *_: Any, **options: Any
    ) -> None:
        layer, axes = self._layers[-1], options.get("axis", dim)  # PyTorch also takes NumPy's name
        axes = [axes] if isinstance(axes, int) else axes or range(input.ndim)
        if (eps := layer.written_out_rms_eps) is None:
            self._rows(operation, input, result, axes)
        else:
            self._rows(
                "rms_norm",
                layer.inputs[0],
                layer.inputs[0],
                axes,
                eps,
                C=getattr(layer.module, "weight", None),
            )

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if self._is_paused:
            return result
        operation = func.overloadpacket.__name__
        named = {each.name: value for each, value in zip(func._schema.arguments, args, strict=False)} | (
            kwargs or {}
        )
        pattern = self._dataflow.follow(func, named, result)
        if isinstance(pattern, Gate):
            self._gate(pattern)
        elif isinstance(pattern, Rotation):
            self._rotary(pattern)
        elif operation == "_scaled_mm" and _has_row_scales(named):
            scales = f"src:per_ocic:f32:1x{args[0].shape[1]}+wei:per_oc"
            self._product(args[0], args[1], named.get("bias"), result, **{"attr-scales": scales})
        elif operation in _PRODUCTS:
            at = _PRODUCTS[operation]
            self._product(args[at], args[at + 1], args[0] if at and named.get("beta") != 0 else None, result)
        elif operation in ("convolution", "_convolution"):
            self._convolution(named, result)
        elif "batch_norm" in operation and {"input", "eps"} <= named.keys() and isinstance(result, tuple):
            self._batchnorm(operation, named)
        elif operation in ("_softmax", "_safe_softmax"):
            self._rows("softmax", args[0], result, [named["dim"]])
        elif operation == "native_layer_norm":
            axes, affine = (
                range(-len(named["normalized_shape"]), 0),
                {"C": named["weight"], "H": named["bias"]},
            )
            self._rows("layer_norm", args[0], result[0], axes, named["eps"], **affine)
        elif operation.startswith("_scaled_dot_product") and "query" in named:
            # TorchScript reaches a back end directly. PyTorch has by now turned a boolean mask into a bias.
            operands = (named["query"], named["key"], named["value"], result[0])
            bias = named.get("attn_mask", named.get("attn_bias"))
            self._attention(*operands, bias, named.get("is_causal", False), named.get("scale"))
        return result

    def _add(self, descriptor: Descriptor, **choice: str) -> None:
        key = _key(descriptor, choice)
        self._names.setdefault(key, self._layers[-1].name)
        self._counts[key] += 1

    def _product(self, a: Any, b: Any, added: Any, result: Any, **options: str) -> None:
        if b.ndim == 1:
            b, added = b[:, None], added if added is None else added[..., None]
        # An expanded batch is one matrix in memory.
        if b.ndim == 3 and b.stride(0) == 0:
            b = b[:1]
        elif a.ndim == 3 and a.stride(0) == 0:
            a = a[:1]
        bias = {}
        if added is not None:
            bias = {"bia_dt": _dtype(added), "bia_mask": str(_varying_axes(added, a.ndim))}
        choice = {"dt": _dtype(a, b, result), "stag": _tag(a), "wtag": _tag(b), **bias, **options}
        product = _Product(matmul_of(_shape(a), _shape(b)), choice, self._dataflow.value(a).original)
        self._add(product.descriptor, **choice)
        self._dataflow.value(result).storage.product = product

    def _gate(self, found: Gate) -> None:
        """Lists one gated matmul in place of the two products, or of the one that has them side by side."""
        storages, product = {found.gate.storage, found.up.storage}, found.gate.storage.product
        (a, b), choice = product.descriptor.shapes, dict(product.choice)
        columns, rows = found.gate.shape[-1], math.prod(a[:-1])
        if (
            product != found.up.storage.product
            or (columns * 2 // len(storages), found.gate.size) != (b[-1], rows * columns)
            or choice["dt"].split(":")[0] not in COMMON
            or choice.pop("bia_mask", None) not in (None, str(1 << len(a) - 1))
        ):
            return
        for storage in storages:
            self._counts[_key(product.descriptor, product.choice)] -= 1
            storage.product = None
        self._add(Gated(matmul_of(a, (*b[:-1], columns))), **choice, gate=found.activation)

    def _rotary(self, found: Rotation) -> None:
        x, table = found.x, found.table
        if x.ndim < 2 or table.ndim == 0 or not {_dtype(x), _dtype(table)} <= set(COMMON):
            return
        sizes = (size if stride else 1 for size, stride in zip(table.shape, table.strides, strict=True))
        self._add(
            Rotary(x.shape, (*[1] * (x.ndim - table.ndim), *sizes)),
            dt=_dtype(x, table, x),
            tag=_tag(x, plain="abx"),
            interleaved=str(found.interleaved).lower(),
        )

    def _rows(
        self, operation: str, x: Any, result: Any, axes: Iterable[int], eps: Any = None, **affine: Any
    ) -> None:
        """`affine` has the weight and the bias, by their flags. Integers and scalars are not listed."""
        if not x.is_floating_point() or not x.ndim:
            return
        given = {flag: tensor for flag, tensor in affine.items() if tensor is not None}
        self._add(
            Rows(operation, _shape(x)),
            dt=_dtype(x, next(iter(given.values()), x), result),
            tag=_tag(x, plain="abx"),
            flags="".join(given),
            axes=":".join(map(str, sorted(axis % x.ndim - x.ndim for axis in axes))),
            eps="" if eps is None else repr(float(eps)),
        )

    def _attention(
        self, query: Any, key: Any, value: Any, result: Any, mask: Any, is_causal: bool, scale: float | None
    ) -> None:
        if _dtype(result) not in COMMON or not 0 < max(key.shape[-1], value.shape[-1]) <= LARGEST_HEAD:
            self._attention_as_products(query, key, value)
            return
        with self.paused():
            q, k, v, out = map(_with_four_axes, (query, key, value, result))
            options = {"causal": "top_left" if is_causal else "false"}
            if isinstance(mask, CausalBias):
                options["causal"] = (
                    "bottom_right" if mask.variant == CausalVariant.LOWER_RIGHT else "top_left"
                )
            elif mask is not None:
                bias = _with_four_axes(mask.expand(*result.shape[:-1], k.shape[2]))
                options["bias"] = f"{_dtype(bias).replace('bool', 'u8')}:{_varying_axes(bias, 4)}"
        if scale is not None and as_f32(scale) != as_f32(q.shape[3] ** -0.5):
            options["scale"] = repr(float(scale))
        batch, heads, queries, value_dim = _shape(out)
        keys, head_dim = _shape(k)[2:]
        kv_heads = max(each.shape[1] if each.stride(1) else 1 for each in (k, v))  # expanded heads are one
        descriptor = Attention(batch, heads, kv_heads, queries, keys, head_dim, value_dim)
        self._add(descriptor, dt=_dtype(out, out, out), stag=_tag(q), wtag=_tag(k), dtag=_tag(out), **options)

    def _attention_as_products(self, query: Any, key: Any, value: Any) -> None:
        """For a dtype or a head size that the fused operation does not take."""
        *batch, queries, depth = _shape(query)
        keys, dtypes = key.shape[-2], _dtype(query, query, query)
        transposed = row_major(query.ndim)[:-2] + row_major(query.ndim)[:-3:-1]
        self._add(matmul_of((*batch, queries, depth), (*batch, depth, keys)), dt=dtypes, wtag=transposed)
        self._add(matmul_of((*batch, queries, keys), (*batch, keys, value.shape[-1])), dt=dtypes)

    def _convolution(self, named: dict[str, Any], result: Any) -> None:
        # A transposed convolution is the data gradient of a convolution with input and output swapped.
        is_transposed, weight, groups = named["transposed"], named["weight"], named["groups"]
        src, dst = (result, named["input"]) if is_transposed else (named["input"], result)
        count = src.ndim - 2
        sliding = [(list(named[name]) * count)[:count] for name in ("stride", "padding", "dilation")]
        per_axis = zip(src.shape[2:], dst.shape[2:], weight.shape[2:], *sliding, strict=True)
        axes = tuple(Axis(i, o, k, s, p, dilation - 1) for i, o, k, s, p, dilation in per_axis)
        bias = {} if named["bias"] is None or is_transposed else {"bia_dt": _dtype(named["bias"])}
        filters = weight.unflatten(0, (groups, -1)) if groups > 1 else weight
        self._add(
            Conv(groups if groups > 1 else None, src.shape[0], src.shape[1], dst.shape[1], axes),
            dir="BWD_D" if is_transposed else "FWD_I",
            dt=_dtype(src, weight, dst),
            stag=_image_tag(src),
            wtag=_tag(filters, plain="abx"),
            dtag=_image_tag(dst),
            **bias,
        )

    def _batchnorm(self, operation: str, named: dict[str, Any]) -> None:
        x, is_training = named["input"], named.get("training", operation.endswith("with_update"))
        has = {"G": not is_training, "C": named.get("weight") is not None, "H": named.get("bias") is not None}
        self._add(
            Bnorm(x.shape[0], x.shape[1], _shape(x)[2:], named["eps"]),
            dir="FWD_D" if is_training else "FWD_I",
            dt=_dtype(x, x, x),
            tag=_image_tag(x),
            flags="".join(flag for flag, is_set in has.items() if is_set),
        )


class _WholeCalls(TorchFunctionMode):
    """Sees calls as they are made. Once dispatched, attention and RMSNorm may be several operations."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is _SDPA:
            return self._recorder.sdpa(*args, **(kwargs or {}))
        if func is F.multi_head_attention_forward:
            # It calls SDPA only if its weights are not wanted, and this mode is off while it runs.
            named = inspect.signature(func).bind(*args, **(kwargs or {})).arguments
            with mock.patch.object(F, "scaled_dot_product_attention", self._recorder.sdpa):
                func(**named | {"need_weights": False})
            with self._recorder.paused():
                return func(**named)
        result = func(*args, **(kwargs or {}))
        if func in (F.rms_norm, torch.rms_norm):
            self._recorder.rms_norm(*args, **(kwargs or {}))
        elif func in _REDUCTIONS:  # when dispatched, a global average pool is a mean too
            self._recorder.reduction(func.__name__, result, *args, **(kwargs or {}))
        return result


def _has_row_scales(named: Mapping[str, Any]) -> bool:
    """Whether a call of `_scaled_mm` has a scale for each row and each column."""
    m, n = named["self"].shape[0], named["mat2"].shape[1]
    return (named["scale_a"].shape, named["scale_b"].shape) == ((m, 1), (1, n))


def _key(descriptor: Descriptor, choice: Mapping[str, str]) -> tuple[Descriptor, Any]:
    return descriptor, tuple((name.replace("bia_dt", "bia-dt"), (value,)) for name, value in choice.items())


def _with_four_axes(tensor: Any) -> Any:
    """The axis before the sequence counts as heads, and any before that as the batch."""
    return tensor[None, None].flatten(0, -4)


def _varying_axes(tensor: Any, rank: int) -> int:
    """benchdnn's mask: a bit for each axis along which the tensor is not broadcast."""
    sizes = enumerate(zip(tensor.shape, tensor.stride(), strict=True), rank - tensor.ndim)
    return sum(1 << axis for axis, (size, stride) in sizes if size > 1 and stride)


def _shape(tensor: Any) -> Shape:
    return tuple(tensor.shape)


def _dtype(*tensors: Any) -> str:
    return ":".join(spell_dtype(tensor.dtype) for tensor in tensors)


def _tag(tensor: Any, plain: str = "any") -> str:
    """The order of its axes in memory. Gaps between rows, as in a slice, are left out."""
    shape, letters = _shape(tensor), row_major(tensor.ndim)
    # An expanded batch has the stride 0, but it is not the innermost axis.
    strides = [*(stride or math.inf for stride in tensor.stride()[:-2]), *tensor.stride()[-2:]]
    order = "".join(letters[axis] for axis in sorted(range(len(shape)), key=lambda axis: -strides[axis]))
    dense = TensorSpec(shape, "f32", order)
    return plain if dense.has_strides(dense.row_major().strides) else order


def _image_tag(tensor: Any) -> str:
    tag = _tag(tensor, plain="abx")
    return "axb" if tag == "a" + row_major(tensor.ndim)[2:] + "b" else tag
