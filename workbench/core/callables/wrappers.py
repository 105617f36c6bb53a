"""How to rebuild the objects that libraries wrap round a user's code, where pickle cannot.

A recipe is what `__reduce__` would return. It leaves out caches, so a call does not change the fingerprint.
Classes are matched by name, so that no library is imported to ask.
"""

import ast
import functools
import inspect
import linecache
import sys
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from types import FunctionType
from typing import Any

Recipe = tuple[Any, ...]


@dataclass(frozen=True)
class Unfingerprinted:
    """A part of a recipe that arrives as its value, and does not affect what the code does."""

    value: Any

    def __reduce__(self) -> Recipe:
        return _same, (self.value,)


def recipe_for(value: Any) -> Recipe | None:
    for kind in type(value).__mro__:
        if make := _RECIPES.get(f"{kind.__module__}.{kind.__qualname__}"):
            return make(value)
    return None


def _recipe(make: Callable[..., Any], /, *arguments: Any, **options: Any) -> Recipe:
    return _call, (make, arguments, options)


def _call(make: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return make(*arguments, **options)


def _same(value: Any) -> Any:
    return value


def _attributes(value: Any, names: str) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names.split()}


def _cached(function: Callable[..., Any], **options: Any) -> Any:
    return functools.lru_cache(**options)(function)


def _maybe_torch_compiled(function: FunctionType) -> Recipe | None:
    if "_torchdynamo_orig_callable" not in vars(function):
        return None
    inner = vars(function)["_torchdynamo_orig_callable"]
    if function.__globals__.get("__name__") != "torch._dynamo.eval_frame":
        # Another decorator's wrapper, to which functools.wraps has copied Dynamo's attributes.
        parts = function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
        plain = FunctionType(*parts)
        plain.__kwdefaults__ = function.__kwdefaults__
        return _same, (functools.update_wrapper(plain, inner),)
    if vars(function).get("_torchdynamo_disable"):
        return _recipe(sys.modules["torch"].compiler.disable, inner)
    return _torch_compiled(inner, inspect.getclosurevars(function).nonlocals["self"])


def _torch_compiled(inner: Any, context: Any) -> Recipe:
    backend = context.callback
    while wrapped := getattr(backend, "_torchdynamo_orig_backend", None):
        backend = wrapped
    if hasattr(backend, "compiler_fn"):
        options = {"backend": backend.compiler_fn, **backend.kwargs}
    else:
        options = {"options": backend.config}  # Inductor's, into which a `mode` has been expanded
    compile = sys.modules["torch"].compile
    return _recipe(compile, inner, fullgraph=context.fullgraph, dynamic=backend.dynamic, **options)


def _numba(dispatcher: Any) -> Recipe:
    states = dispatcher._reduce_states()
    unique = {"uuid": Unfingerprinted(states["uuid"])} if "uuid" in states else {}
    return _recipe(dispatcher._reduce_class()._rebuild, **states | unique)


def _triton_jit(jit: Any, **options: Any) -> Recipe:
    tree, namespace = ast.parse(jit.src), jit.fn.__globals__
    # Triton compiles the text, and so reads the names in annotations and defaults. The bytecode lacks them.
    declarations = [
        node.annotation if isinstance(node, ast.AnnAssign) else node
        for node in ast.walk(tree)
        if isinstance(node, ast.AnnAssign | ast.arguments)
    ]
    names = [node.id for each in declarations for node in ast.walk(each) if isinstance(node, ast.Name)]
    read = {name: namespace[name] for name in names if name in namespace}
    text = Unfingerprinted((["\n"] * (jit.fn.__code__.co_firstlineno - 1) + jit.raw_src, jit.src))
    return _recipe(_make_triton_jit, type(jit), jit.fn, read, text, ast.dump(tree), **options)


def _make_triton_jit(
    kind: type, function: FunctionType, read: dict[str, Any], text: Any, _tree: str, **options: Any
) -> Any:
    """Triton reads the function's file, which may have been edited since the function was defined."""
    (lines, source), file = text, function.__code__.co_filename
    function.__globals__.update(read)
    known = linecache.cache.pop(file, None)
    linecache.cache[file] = 0, None, lines, file
    try:
        jit = kind(function, **options)
    finally:
        del linecache.cache[file]
        linecache.cache.update({file: known} if known else {})
    jit._unsafe_update_src(source)
    return jit


def _triton_autotuner(tuner: Any) -> Recipe:
    return _recipe(
        type(tuner),
        **_attributes(tuner, "fn arg_names configs reset_to_zero restore_value"),
        key=tuner.keys,
        pre_hook=tuner.pre_hook if tuner.user_defined_pre_hook else None,
        post_hook=tuner.post_hook if tuner.user_defined_post_hook else None,
        prune_configs_by={
            "top_k": tuner.configs_top_k,
            **_attributes(tuner, "perf_model early_config_prune"),
        },
    )


def _cupy_kernel(kernel: Any, names: str, **options: Any) -> Recipe:
    declared = [
        ", ".join(f"{'raw ' * each.raw}{each.dtype or each.ctype} {each.name}" for each in parameters)
        for parameters in (kernel.in_params, kernel.out_params)
    ]
    return _recipe(
        type(kernel), *declared, **_attributes(kernel, f"name reduce_dims preamble {names}"), **options
    )


def _cupy_ufunc(ufunc: Any) -> Recipe | None:
    cupy = sys.modules["cupy"]
    return next((_recipe(getattr, cupy, name) for name, each in vars(cupy).items() if each is ufunc), None)


def _torch_operator(operator: Any) -> Recipe:
    return _recipe(attrgetter(f"ops.{operator}"), sys.modules["torch"])


_RECIPES: dict[str, Callable[[Any], Recipe | None]] = {
    "functools._lru_cache_wrapper": lambda f: _recipe(_cached, f.__wrapped__, **f.cache_parameters()),
    "functools.cached_property": lambda cached: (type(cached), (cached.func,), {"attrname": cached.attrname}),
    "builtins.function": _maybe_torch_compiled,
    "torch._dynamo.eval_frame.OptimizedModule": lambda m: _torch_compiled(m._orig_mod, m.dynamo_ctx),
    "torch._ops._OpNamespace": lambda namespace: _torch_operator(namespace.name),
    "torch._ops.OpOverloadPacket": _torch_operator,
    "torch._ops.OpOverload": _torch_operator,
    "numba.core.serialize.ReduceMixin": _numba,
    "numba.cuda.serialize.ReduceMixin": _numba,
    "triton.runtime.jit.JITFunction": lambda jit: _triton_jit(
        jit,
        **_attributes(jit, "do_not_specialize do_not_specialize_on_alignment debug noinline"),
        repr=jit._repr,
    ),
    "triton.runtime.jit.ConstexprFunction": _triton_jit,
    "triton.runtime.autotuner.Autotuner": _triton_autotuner,
    "cupy._core._kernel.ElementwiseKernel": lambda kernel: _cupy_kernel(
        kernel, "operation no_return return_tuple", **kernel.kwargs
    ),
    "cupy._core._reduction.ReductionKernel": lambda kernel: _cupy_kernel(
        kernel, "map_expr reduce_expr post_map_expr identity reduce_type options"
    ),
    "cupy._core._kernel.ufunc": _cupy_ufunc,
    "cupy._core.fusion.Fusion": lambda fused: _recipe(type(fused), fused.func, fused.name),
}
