"""Puts a kernel and its headers in a namespace, so that one file can hold several."""

import re
from collections.abc import Iterator

from workbench.engines.cuda.nvcc import expanding_pragmas
from workbench.engines.sources import KernelSource

_INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
_ONCE = re.compile(r"^\s*#\s*pragma\s+once\b.*\n", re.MULTILINE)
_DEFINE = re.compile(r"^\s*#\s*define\s+(\w+)", re.MULTILINE)
_C_LINKAGE = re.compile(r'extern\s+"C"\s+(?=__global__)')  # it would escape the namespace


def library_includes(source: KernelSource) -> list[str]:
    """They have to come before any namespace."""
    found = (_INCLUDE.match(line) for text in source.files.values() for line in text.splitlines())
    return [each[0].strip() for each in found if each and each[1] not in source.headers]


def in_namespace(source: KernelSource, namespace: str) -> str:
    """Its macros end with the namespace."""
    text = source.define_lines + "\n".join(_inlined(source, source.text, (), set(), is_certain=True))
    text = expanding_pragmas(_C_LINKAGE.sub("", text) + "\n")
    # A template's arguments may be macros, or names of the namespace.
    text += f"static const void* entry_point() {{ return (const void*){source.entry}; }}\n"
    undefined = "".join(f"#undef {name}\n" for name in dict.fromkeys(_DEFINE.findall(text)))
    return f"namespace {namespace} {{\n{text}{undefined}}}  // namespace {namespace}\n"


def _inlined(
    source: KernelSource, text: str, parents: tuple[str, ...], present: set[str], *, is_certain: bool
) -> Iterator[str]:
    """`present` has the headers that are included once and for all. One under an #if may come again."""
    depth = 0
    for line in text.splitlines():
        depth += bool(re.match(r"\s*#\s*if", line)) - bool(re.match(r"\s*#\s*endif", line))
        if not (include := _INCLUDE.match(line)):
            yield line
        elif (name := include[1]) in source.headers and name not in (*present, *parents):
            header, is_once = _ONCE.subn("", source.headers[name])
            is_reached, guard = is_certain and not depth, "INCLUDED_" + re.sub(r"\W", "_", name).upper()
            if is_once and is_reached:
                present.add(name)
            yield f"#ifndef {guard}\n#define {guard}" if is_once else f"// {name}"
            yield from _inlined(source, header, (*parents, name), present, is_certain=is_reached)
            yield f"#endif  // {guard}" if is_once else ""
