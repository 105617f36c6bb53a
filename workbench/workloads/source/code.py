"""One function of a user's source, as read from its files."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from workbench.core.errors import Error
from workbench.core.files import read_text
from workbench.engines.base import Backend
from workbench.engines.registry import BACKENDS, backend_of_source, get_backend
from workbench.engines.sources import KernelSource
from workbench.space.knobs import Config
from workbench.workloads.source.constness import const_positions
from workbench.workloads.source.includes import gather
from workbench.workloads.source.macros import (
    flag_macros,
    kernel_tuner_defines,
    refuse_overrides,
    unused_knobs,
)
from workbench.workloads.source.reading.parameters import Parameter
from workbench.workloads.source.signature import read_parameters

_ENTRY = re.compile(r"((?:[A-Za-z_]\w*::)*[A-Za-z_]\w*)\s*(<[^\n]*>)?", re.ASCII)


@dataclass(frozen=True)
class Code:
    engine: str
    function: str
    source: KernelSource
    parameters: list[Parameter] | None
    unused: Sequence[str]
    tuner_defines: Mapping[str, Any]
    const_positions: frozenset[int] = frozenset()

    @property
    def backend(self) -> Backend:
        return get_backend(self.engine)

    def parameters_for(self, config: Config) -> list[Parameter] | None:
        return self.parameters

    def specialise(self, config: Config, flags: Sequence[str] | None = None) -> KernelSource:
        name, bracket, template = self.source.entry.partition("<")
        # A macro would also replace a template parameter's name, where that is declared.
        declared = set(re.findall(r"\w+", " ".join(_template_headers(self.source, name)))) if bracket else ()
        in_template = re.findall(r"\w+", template)
        defines = {id: value for id, value in config.items() if not (id in in_template and id in declared)}
        template = re.sub(r"\w+", lambda word: str(config.get(word[0], word[0])), template)
        return replace(
            self.source,
            entry=name + bracket + template,
            defines={**self.tuner_defines, **defines},
            knobs=tuple(defines),
            flags=self.source.flags if flags is None else tuple(flags),
        )


def read_source(
    source: str | Path,
    name: str,
    flags: Sequence[str],
    include_dirs: Sequence[Path],
    home: Path,
    constants: Iterable[str],
) -> tuple[KernelSource, Backend]:
    if isinstance(source, Path):
        text, names = read_text(source), dict.fromkeys(BACKENDS, source.name)
    else:
        text, names = source, {name: each.language.filename for name, each in BACKENDS.items()}
    text, headers = gather(text, [*names.values()], home, include_dirs)
    backend = backend_of_source([text, *headers.values()])
    whole = KernelSource(names[backend.name], text, name, headers, flags=tuple(flags))
    return backend.compiler.prepared(whole, constants), backend


def read_code(
    source: str | Path,
    name: str,
    *,
    knobs: Mapping[str, Sequence[Any]],
    flags: Sequence[str],
    include_dirs: Sequence[Path],
    home: Path,
    constants: Iterable[str],
    args: Mapping[str, Any],
) -> Code:
    if not _ENTRY.fullmatch(name):
        raise Error(
            f"name must be a function's name, such as 'saxpy' or 'reduce<float, BLOCK>', not {name!r}."
        )
    function = name.partition("<")[0].strip()
    whole, backend = read_source(source, name, flags, include_dirs, home, constants)
    bare, macros = function.rpartition("::")[2], {*knobs} | flag_macros(flags)
    parameters = read_parameters("\n".join([*whole.headers.values(), whole.text]), bare, macros)
    code = Code(
        backend.name,
        function,
        whole,
        parameters,
        unused_knobs(whole, knobs),
        kernel_tuner_defines(whole, [*knobs]),
    )
    # Between them, these two configs have two values of every knob that has two.
    ends = [code.specialise({id: choices[end] for id, choices in knobs.items()}) for end in (0, -1)]
    refuse_overrides(ends, backend.language)
    return replace(code, const_positions=frozenset(const_positions(ends, bare, backend.language, macros)))


def _template_headers(source: KernelSource, name: str) -> list[str]:
    pattern = rf"\btemplate\s*<([^;{{}}]*?)>[^;{{}}]*?\b{re.escape(name.rpartition('::')[2].strip())}\s*\("
    return [header for text in source.files.values() for header in re.findall(pattern, text)]
