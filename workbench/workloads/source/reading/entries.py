"""Finds the function that a name means, and spells the expression that gives a compiler its address."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.core.errors import Error, unknown
from workbench.engines.directives import blank_comments
from workbench.engines.sources import KernelSource, spell
from workbench.workloads.source.reading.outline import Function, Outline, TemplateParameter
from workbench.workloads.source.reading.parameters import Parameter

NAME = re.compile(r"((?:::)?(?:[A-Za-z_]\w*::)*[A-Za-z_]\w*)\s*(?:<([^\n]*)>)?", re.ASCII)

_C_TYPES = {
    **{"float16": "__half", "bfloat16": "__nv_bfloat16", "float32": "float", "float64": "double"},
    **{"int8": "signed char", "int16": "short", "int32": "int", "int64": "long long", "bool": "bool"},
    **{"uint8": "unsigned char", "uint16": "unsigned short", "uint32": "unsigned int"},
    "uint64": "unsigned long long",
}


@dataclass(frozen=True)
class Entry:
    name: str
    arguments: str | None = None  # of a template, in which knobs stand for their values
    function: Function | None = None  # None if the parser cannot see it
    is_overloaded: bool = False

    @property
    def words(self) -> set[str]:
        return set(re.findall(r"\w+", self.arguments or ""))

    def spelt(self, config: Mapping[str, Any], found: Outline | None = None) -> str:
        """An overloaded function's types may follow the config, so it needs that config's outline."""
        arguments = _substituted(self.arguments or "", {id: spell(value) for id, value in config.items()})
        name = self.name if self.arguments is None else f"{self.name}<{arguments}>"
        function = self.in_outline(found) if found else self.function
        if not self.is_overloaded or function is None:
            return name
        given = zip(function.template, [*_split(arguments), *[None] * len(function.template)], strict=False)
        meanings = {each.name: argument or each.default or "" for each, argument in given}
        result, *types = (_substituted(type, meanings) for type in function.types)
        return f"({result} (*)({', '.join(types)}))&{name}"

    def in_outline(self, found: Outline) -> Function | None:
        """In another config, an #if may have chosen another definition."""
        if self.function is None:
            return None
        same = [each for each in found.functions if each.name == self.function.name]
        same = [each for each in same if bool(each.template) == bool(self.function.template)] or same
        here = [each for each in same if (each.file, each.line) == (self.function.file, self.function.line)]
        alike = [each for each in same if each.types == self.function.types]
        return next((each[0] for each in (same, here, alike) if len(each) == 1), None)


def find_entry(
    name: str, source: KernelSource, found: Outline, knobs: Collection[str], args: Mapping[str, Any]
) -> Entry:
    """The arguments choose among overloads, and give a template the types that the name leaves out."""
    parts = NAME.fullmatch(name)
    assert parts
    wanted, arguments = parts[1], parts[2]
    if not (named := functions_named(wanted, source, found)):
        return Entry(wanted, arguments)
    if len(names := list(dict.fromkeys(each.name for each in named))) > 1:
        raise Error(f"Several namespaces have a function {wanted}. Name one of {', '.join(names)}.")
    candidates = [each for each in named if each.template or arguments is None] or named
    function = _overload(wanted, _preferred(candidates), args)
    if function.template:
        arguments = _template_arguments(function, arguments, knobs, args)
    rivals = [each for each in named if each.template or not function.template]
    is_redefined = len({each.types for each in rivals}) == 1  # that is for the compiler to report
    return Entry(function.name, arguments, function, len(rivals) > 1 and not is_redefined)


def functions_named(wanted: str, source: KernelSource, found: Outline) -> list[Function]:
    """There may be none if the parser cannot see it. A name that is not in the source at all is refused."""
    exact = [each for each in found.functions if each.name == wanted.removeprefix("::")]
    inner = [each for each in found.functions if each.name.endswith(f"::{wanted}")]
    code = blank_comments("\n".join(source.files.values()))
    if not exact + inner and not re.search(rf"\b{re.escape(wanted.rpartition('::')[2])}\b|##", code):
        raise unknown("function", wanted, dict.fromkeys(each.name for each in _preferred(found.functions)))
    # A host function that launches a kernel often has its name, in another namespace.
    return inner if _has_kernel(inner) and not _has_kernel(exact) else exact or inner


def _has_kernel(functions: Sequence[Function]) -> bool:
    return any(each.is_kernel for each in functions)


def _preferred(functions: Sequence[Function]) -> Sequence[Function]:
    return [each for each in functions if each.is_kernel] or functions


def _overload(name: str, candidates: Sequence[Function], args: Mapping[str, Any]) -> Function:
    scores = [_fit(each, args) for each in candidates]
    best = [each for each, score in zip(candidates, scores, strict=True) if score == max(scores)]
    if len({each.types for each in best}) == 1:
        return best[0]
    listed = "".join(f"\n  {f.file}:{f.line}: {name}({', '.join(f.types[1:])})" for f in best)
    raise Error(
        f"args must choose one of the overloads of {name}, by their number, names and dtypes:{listed}"
    )


def _fit(function: Function, args: Mapping[str, Any]) -> tuple[bool, int, int, bool]:
    parameters = function.parameters or ()
    pairs = _paired(parameters, args)
    misfits = sum(
        (p.is_pointer is not None and value is not None and p.is_pointer != bool(getattr(value, "ndim", 0)))
        or (p.dtype is not None and hasattr(value, "dtype") and p.dtype != value.dtype)
        or (p.dtype is not None and isinstance(value, float) and p.dtype.kind != "f")
        for p, value in pairs
    )
    needed = sum(not each.has_default for each in parameters)
    named = sum(each.name in args for each in parameters)
    is_plain = not function.template and all(each.lanes == 1 for each in parameters)
    return needed <= len(args) <= len(parameters), -misfits, named, is_plain


def _paired(parameters: Sequence[Parameter], args: Mapping[str, Any]) -> list[tuple[Parameter, Any]]:
    if set(args) <= {each.name for each in parameters}:
        return [(each, args[each.name]) for each in parameters if each.name in args]
    return list(zip(parameters, args.values(), strict=False))


def _template_arguments(
    function: Function, given: str | None, knobs: Collection[str], args: Mapping[str, Any]
) -> str:
    """Each that is not given is the knob of its name, or else the type of an argument, or its default."""
    written = _split(given or "")
    rest = function.template[len(written) :]
    chosen = [each.name if each.name in knobs else _deduced(each, function, args) for each in rest]
    while chosen and chosen[-1] is None and rest[len(chosen) - 1].default is not None:
        chosen.pop()
    for each, choice in zip(rest, chosen, strict=False):
        if choice is None and not each.default:
            example = ", ".join(parameter.name for parameter in function.template)
            raise Error(
                f"{function.name} is a template, and its parameter {each.name} has no value. Make that a "
                f"knob, or put values in the name, as in '{function.name}<{example}>'."
            )
        earlier = {parameter.name: text for parameter, text in zip(function.template, written, strict=False)}
        written.append(choice or _substituted(each.default or "", earlier))
    return ", ".join(written) if chosen else given or ""


def _deduced(parameter: TemplateParameter, function: Function, args: Mapping[str, Any]) -> str | None:
    pattern = rf"(const )?{parameter.name}( const)?( ?\*.*)?"
    types = {
        each.name: type for each, type in zip(function.parameters or (), function.types[1:], strict=False)
    }
    for each, value in _paired(function.parameters or (), args) if parameter.is_type else ():
        if re.fullmatch(pattern, types[each.name]) and hasattr(value, "dtype"):
            return _C_TYPES.get(str(value.dtype))
    return None


def _substituted(text: str, meanings: Mapping[str, str]) -> str:
    return re.sub(r"\w+", lambda word: meanings.get(word[0], word[0]), text)


def _split(arguments: str) -> list[str]:
    """At the commas that are outside all brackets."""
    parts, depth = [""], 0
    for token in re.findall(r" <<? | >>? |.", arguments):
        depth += (token in "(<") - (token in ")>")
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts if part.strip()]
