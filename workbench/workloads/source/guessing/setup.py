"""`wb.guess_setup`: arguments, knobs and a launch with which to start tuning a kernel."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from workbench.core.errors import Error, unknown
from workbench.core.files import PathLike
from workbench.engines.directives import blank_comments, directives
from workbench.workloads.source.guessing.indexing import UNBOUNDED, Axes, Body
from workbench.workloads.source.guessing.launch import (
    USUAL_THREADS,
    Geometry,
    is_named_as_threads,
    launches_of,
    names_read,
    usual_geometry,
)
from workbench.workloads.source.reading.contents import (
    ListedKernel,
    PossibleKnob,
    list_kernels,
    load_with_flags,
)
from workbench.workloads.source.reading.files import text_or_path
from workbench.workloads.source.reading.parameters import Parameter
from workbench.workloads.source.reading.parsing import outline

_SIZE = re.compile(r"(?i:[mnk]|n_?[a-z]{1,5}|num\w*|\w*(size|len|length|count|rows|cols|width|height|dim))")
_STRIDE = re.compile(r"ld[a-z]?|\w*(stride|pitch)\w*", re.IGNORECASE)
_TILE = re.compile(r"b[mn]|\w*(tile|block)\w*", re.IGNORECASE)
_OF_A_MATMUL = {"a": "mk", "b": "kn", "c": "mn"}
# Powers of two, for a GPU and for a CPU: the elements of an array, and the product of all the sizes.
_GPU_BITS, _CPU_BITS = (22, 30), (20, 24)

KnobValues = tuple[int | float | str, ...]


@dataclass(frozen=True)
class GuessedArgument:
    parameter: Parameter
    shape: tuple[str, ...] = ()  # an array's, as expressions of the scalars
    fill: str | None = (
        None  # "random", "zeros", "output" if it is written whole, or "null"; None for a scalar
    )
    value: int | float | None = None  # a scalar's


@dataclass(frozen=True)
class Setup:
    arguments: dict[str, GuessedArgument]
    knobs: dict[str, KnobValues]  # those that the kernel or its launch needs, with the file's own value first
    other_knobs: dict[str, KnobValues]
    block: tuple[str, ...]
    grid: tuple[str, ...]
    shared: str
    is_launch_from_the_file: bool


def guess_setup(
    source: PathLike, name: str, *, flags: Sequence[str] = (), include_dirs: Sequence[PathLike] = ()
) -> Setup:
    """`name` is one that `list_kernels` gives. Nothing is compiled or run."""
    listed = {each.name: each for each in list_kernels(source, flags=flags, include_dirs=include_dirs)}
    if name not in listed:
        raise unknown("kernel", name, listed)
    kernel = listed[name]
    if kernel.parameters is None:
        raise Error(f"{kernel.file}:{kernel.line}: the parameters of {name} cannot be read.")
    kernel = replace(kernel, parameters=(parameters := with_names(kernel.parameters)))
    loaded, backend = load_with_flags(text_or_path(source), {}, flags, include_dirs)
    is_cuda, files = backend.language.has_grid, {f: blank_comments(text) for f, text in loaded.files.items()}
    found = outline(loaded, is_cuda)
    items = [(item, files[item.span.file][item.span.start : item.span.end]) for item in found.items]
    own = [
        text
        for item, text in items
        if item.span.file == kernel.file and files[kernel.file].count("\n", 0, item.span.start) < kernel.line
        if item.name == name.rpartition("::")[2]
    ]
    head, _, text = own[-1].partition("{") if own else ("", "", "")
    text = f"{{{text}"
    integers = [each.name for each in parameters if _is_integer(each)]

    geometry = Geometry()
    if is_cuda:
        defines = [
            f"{line.name} = {line.body}"
            for file, whole in files.items()
            for line in directives(whole)
            if line.word == "define" and found.is_active(file, line.start)
        ]
        outside = ";".join([*defines, *(each for item, each in items if item.is_variable)])
        hosts = [each for item, each in items if item.is_host_function]
        launches = launches_of(kernel, hosts, outside, Body(text, integers))
        geometry = max(launches, key=lambda each: each.is_from_the_file, default=geometry)
    threads = {size for size in geometry.block if size in integers}
    threads |= set(filter(is_named_as_threads, integers if is_cuda else ()))
    body = Body(text, [each for each in integers if each not in threads])
    axes = {each.name: body.axes(each.name) for each in parameters if each.is_pointer}
    bounding = names_read(geometry.grid).union(*axes.values())
    sizes = [
        each for each in integers if each not in threads and (each in bounding or is_named_as_a_size(each))
    ]
    if is_cuda and not geometry.is_from_the_file:
        of_template, geometry = geometry.knobs, usual_geometry(kernel, body, sizes, 1 << _GPU_BITS[0])
        given = {knob.name for knob in kernel.knobs if knob.value}
        geometry.knobs = {id: v for id, v in geometry.knobs.items() if id not in given} | of_template
        reached = [text, *(each for item, each in items if item.name and item.name in text)]
        if re.search(r"\bextern\s+__shared__", " ".join(reached)):
            geometry.shared = f"4 * {' * '.join(geometry.block)}"

    arguments = _arguments(parameters, body, axes, sizes, _GPU_BITS if is_cuda else _CPU_BITS)
    arguments |= {each: GuessedArgument(arguments[each].parameter, value=USUAL_THREADS) for each in threads}
    knobs, others = _knobs(kernel, geometry, re.findall(r"\bbool\s+(\w+)", head))
    launch = (geometry.block, geometry.grid, geometry.shared, geometry.is_from_the_file)
    return Setup(arguments, knobs, others, *launch)


def with_names(parameters: Sequence[Parameter]) -> tuple[Parameter, ...]:
    """One that has no name is called after its position."""
    return tuple(replace(each, name=each.name or f"arg{at}") for at, each in enumerate(parameters, 1))


def is_named_as_a_size(name: str) -> bool:
    return bool(_SIZE.fullmatch(name) or _STRIDE.fullmatch(name))


def _is_integer(parameter: Parameter) -> bool:
    is_number = not parameter.is_pointer and parameter.dtype is not None and parameter.lanes == 1
    return is_number and np.dtype(parameter.dtype).kind in "iu"


def _arguments(
    parameters: Sequence[Parameter],
    body: Body,
    axes: dict[str, Axes],
    sizes: list[str],
    bits: tuple[int, int],
) -> dict[str, GuessedArgument]:
    """Every size has the same value, so that an array whose axes are mixed up is still large enough."""
    lengths = [size for size in sizes if not _STRIDE.fullmatch(size)] or sizes
    shapes = {name: _shape(name, each, lengths) for name, each in axes.items()}
    rank = max([1, *map(len, shapes.values())])
    size = 1 << max(1, min(bits[0] // rank, bits[1] // max(len(lengths), 1)))
    arguments = {}
    for each in parameters:
        if each.is_pointer:
            is_exact = UNBOUNDED not in axes[each.name] and shapes[each.name] == axes[each.name] != ()
            is_exact |= _is_matmul(each.name, lengths)
            is_exact &= each.lanes == 1  # a size may count lanes or vectors
            shape = shapes[each.name] or (str(1 << bits[0]),)
            arguments[each.name] = GuessedArgument(each, shape, _fill(each, body.uses(each.name), is_exact))
        else:
            usual = size if each.name in sizes else 1e-5 if each.name.lower().startswith("eps") else 1
            has_own = each.has_default and each.name not in sizes
            arguments[each.name] = GuessedArgument(each, value=each.default if has_own else usual)
    return arguments


def _is_matmul(name: str, lengths: list[str]) -> bool:
    return sorted(map(str.lower, lengths)) == ["k", "m", "n"] and name.lower() in _OF_A_MATMUL


def _shape(name: str, axes: Axes, lengths: list[str]) -> Axes:
    """Where the body leaves it open, the array gets every size, since too small an array would be overrun."""
    if _is_matmul(name, lengths) and not (len(axes) == 2 and UNBOUNDED not in axes):
        spelt = {length.lower(): length for length in lengths}
        return tuple(spelt[axis] for axis in _OF_A_MATMUL[name.lower()])
    if axes and UNBOUNDED not in axes:
        return axes
    known = tuple(axis for axis in axes if axis != UNBOUNDED)
    others = [length for length in lengths if length not in known] or lengths[:1]
    if others[1:] and any(map(_STRIDE.fullmatch, known)):  # the stride spans one of them
        others.pop()
    return (*others, *known)


def _fill(parameter: Parameter, uses: set[str], is_exact: bool) -> str:
    if parameter.has_default:
        return "null"
    if parameter.is_const or not uses or "read" in uses:
        return "random"
    return "output" if uses == {"stored"} and is_exact else "zeros"


def _knobs(
    kernel: ListedKernel, geometry: Geometry, switches: list[str]
) -> tuple[dict[str, KnobValues], dict[str, KnobValues]]:
    read = names_read([*geometry.block, *geometry.grid, geometry.shared])
    possible = {id: PossibleKnob(id, "launch", None) for id in geometry.knobs} | {
        k.name: k for k in kernel.knobs
    }
    pointers = " ".join(each.text for each in kernel.parameters or () if each.is_pointer)
    needed, others = {}, {}
    for id, knob in possible.items():
        values = _values(knob, geometry.knobs.get(id), is_threads=geometry.block == (id,))
        values = tuple(dict.fromkeys([int(values[0] != 0), 0, 1])) if id in switches else values
        if knob.kind == "template type" and re.search(rf"\b{id}\b", pointers):
            continue  # it follows the arrays' dtype
        if id in read or knob.value is None:
            needed[id] = values
        elif knob.kind == "template type" or values[1:]:  # a fraction is a coefficient
            others[id] = values
    return needed, others


def _values(knob: PossibleKnob, launched: int | str | None, *, is_threads: bool) -> KnobValues:
    """The file's own value comes first, because without `expect` the others are checked against it."""
    if knob.kind == "template type":
        return (launched or knob.value or "float",)
    usual = USUAL_THREADS if is_threads else 32 if _TILE.fullmatch(knob.name) else 4
    text = str(launched if launched is not None else knob.value or usual)
    text = re.sub(r"^(\d+)[uUlL]+$", r"\1", text.strip("() "))
    if text in ("true", "false"):
        return (1, 0) if text == "true" else (0, 1)
    if not re.fullmatch(r"0|[1-9]\d*", text):
        return (text,)
    own = int(text)
    near = (64, 128, 256, 512, 1024) if is_threads else (own // 2, 2 * own) if own > 1 else (1 - own,)
    if own == 1 and not re.search(r"^(use|has|is|with|enable|do)_?", knob.name, re.IGNORECASE):
        near = (2, 4)
    return tuple(dict.fromkeys([own, *near]))
