"""One function of a user's source, ready to be compiled for any config."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from workbench.core.errors import Error
from workbench.engines.base import Backend
from workbench.engines.cpu.compiler import CPP
from workbench.engines.registry import get_backend
from workbench.engines.sources import KernelSource
from workbench.workloads.source.reading import knobs as placing
from workbench.workloads.source.reading.entries import NAME, Entry, find_entry
from workbench.workloads.source.reading.files import load, sample_configs
from workbench.workloads.source.reading.foreign import foreign_headers, without_missing
from workbench.workloads.source.reading.knobs import IN_PLACE, Choices, Sample
from workbench.workloads.source.reading.outline import Outline
from workbench.workloads.source.reading.outside_files import outside_digest
from workbench.workloads.source.reading.parameters import Parameter, shared_by
from workbench.workloads.source.reading.parsing import outline
from workbench.workloads.source.reading.reach import steering
from workbench.workloads.source.reading.trimming import trimmed

Config = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Code:
    engine: str
    source: KernelSource  # its files serve every config
    entry: Entry
    macros: Mapping[str, str]  # the macro that carries each knob, for those that have one
    tuner_defines: Mapping[str, str]
    samples: Sequence[Config]  # a few configs, which stand for all
    unused: Mapping[str, str] = field(default_factory=dict)  # knobs that change no code, each with any advice
    warnings: Sequence[str] = ()
    other_flags: Sequence[tuple[str, ...]] = ()  # those of other configs, which may need another compiler
    roots: Sequence[str] = ()  # what it needs of the source: its name, the constants, and the knobs' values

    @property
    def backend(self) -> Backend:
        return get_backend(self.engine)

    @property
    def function(self) -> str:
        """As the user named it, without a template's arguments."""
        return self.source.entry.partition("<")[0].strip()

    @property
    def compiler(self) -> str:
        """Empty for the backend's usual one."""
        return self._route.compiler

    @cached_property
    def parameters(self) -> list[Parameter] | None:
        """What holds for every config. None if the signature cannot be read, or its length varies."""
        return shared_by([self.parameters_for(config) for config in self.samples])

    def parameters_for(self, config: Config) -> list[Parameter] | None:
        found = self._outline(self._configured(config))
        function = self.entry.in_outline(found)
        if found.instance is not None:
            return list(found.instance)
        return None if function is None or function.parameters is None else list(function.parameters)

    def specialise(self, config: Config, flags: Sequence[str] | None = None) -> KernelSource:
        """`flags` are this config's, if they follow a knob. The first call chooses the compiler."""
        route = self._route
        source = replace(self._configured(config), compiler=route.compiler, dialect=route.dialect)
        source = source.with_files(route.files)
        return source if flags is None else replace(source, flags=tuple(flags))

    @cached_property
    def _route(self) -> KernelSource:
        # Configs that the preprocessor treats alike need the same compiler.
        steers = steering(self.source.files, {})
        distinct = {
            tuple(value for id, value in config.items() if id in steers or isinstance(value, str)): config
            for config in reversed(self.samples)
        }
        first, *others = (self._configured(config) for config in reversed(distinct.values()))
        others += [replace(first, flags=flags) for flags in self.other_flags if flags != first.flags]
        return self.backend.compiler.routed([first, *others], lambda: trimmed(self._sampled(), self.roots))

    def _configured(self, config: Config) -> KernelSource:
        config = {id: config[id] for id in self.samples[0]}
        defines = {macro: config[id] for id, macro in self.macros.items()}
        source = replace(self.source, defines={**self.tuner_defines, **defines}, knobs=tuple(defines))
        found = self._outline(replace(source, entry="")) if self.entry.is_overloaded else None
        return replace(source, entry=self.entry.spelt(config, found))

    def _outline(self, source: KernelSource, names: Collection[str] = ()) -> Outline:
        return outline(source, self.backend.language.has_grid, names)

    def _sampled(self, names: Collection[str] = ()) -> list[Sample]:
        return [(source, self._outline(source, names)) for source in map(self._configured, self.samples)]


def read_code(
    source: str | Path,
    name: str,
    *,
    knobs: Choices,
    args: Mapping[str, Any],
    home: Path,
    flags: tuple[str, ...] = (),
    include_dirs: Sequence[Path] = (),
    constants: Collection[str] = (),
) -> Code:
    """`source` is a text or a file. `args` choose among overloads, and may give a template its types."""
    if not isinstance(name, str) or not (parts := NAME.fullmatch(name.strip())):
        raise Error(
            f"name must be a function's name, such as 'saxpy' or 'reduce<float, BLOCK>', not {name!r}."
        )
    for knob in sorted(placing.flag_macros(flags) & set(knobs)):
        raise Error(f"The flag -D{knob} and the knob {knob} set the same macro. Delete one of them.")
    loaded, backend = load(source, knobs, flags, include_dirs, home)
    tuner_defines = placing.kernel_tuner_defines(loaded, knobs)
    bare = (
        outline(replace(loaded, defines=tuner_defines), backend.language.has_grid, knobs)
        if knobs
        else Outline()
    )
    declared = placing.declared_knobs(loaded, bare, knobs)
    macros = {id: id for id in knobs if id not in declared}
    code = Code(backend.name, loaded, Entry(parts[1]), macros, tuner_defines, sample_configs(loaded, knobs))

    files, in_place = placing.placed(code._sampled(declared), knobs, declared)
    macros = {id: IN_PLACE + id if id in in_place else id for id in knobs if id in in_place or id in macros}
    code = replace(code, source=loaded.with_files(files), macros=macros)

    samples = code._sampled()
    entry = _entry(name.strip(), samples, knobs, args, backend)
    roots = [entry.name, entry.arguments or "", *constants]
    unused = dict.fromkeys(placing.unused_knobs(*samples[0], knobs, roots), "") | {
        id: f" {placing.place_of(loaded, declaration)} declares that name, but not as a constant, nor as a "
        f"template parameter that {name!r} leaves open."
        for id, declaration in declared.items()
        if id not in macros and id not in entry.words
    }
    roots += [*flags, *map(str, knobs.values())]
    finished, warnings = _finished(samples, backend, roots, constants)
    finished = replace(finished, entry=name.strip())
    return replace(code, source=finished, entry=entry, unused=unused, warnings=warnings, roots=roots)


def _entry(
    name: str, samples: Sequence[Sample], knobs: Choices, args: Mapping[str, Any], backend: Backend
) -> Entry:
    source, found = samples[0]
    is_c = not backend.language.has_grid and source.dialect != CPP
    if is_c and not name.isidentifier():
        raise Error(f"The source has no __global__ and no C++, so it is C, where {name!r} cannot be a name.")
    entry = find_entry(name, source, found, knobs, args)
    function = entry.function
    kernels = dict.fromkeys(each.name for each in found.functions if each.is_kernel)
    if function and kernels and not function.is_kernel:
        raise Error(f"{function.name} is not __global__. The kernels are: {', '.join(kernels)}.")
    # A library has no symbol for a static function, so the compiler is asked for its address.
    return replace(entry, name=f"&{name}") if is_c and function and not function.is_exported else entry


def _finished(
    samples: Sequence[Sample], backend: Backend, roots: Sequence[str], constants: Collection[str]
) -> tuple[KernelSource, list[str]]:
    """The source that every config starts from, and what its user should know about it."""
    (source, found), compiler, is_cuda = samples[0], backend.compiler, backend.language.has_grid
    missing, outside = foreign_headers(samples, compiler, () if is_cuda else source.flags)
    unknown = [header for header in missing if compiler.stand_in(header, "") is None]
    has_host_code = any(each.is_host_function if is_cuda else each.name == "main" for each in found.items)
    warnings = []
    if missing and (has_host_code or not unknown):
        source = source.with_files(without_missing(trimmed(samples, roots), missing, compiler))
        warnings = [
            f"{header} was not found, so {source.filename} is compiled without it, and without the code that "
            "the kernel does not reach. If the kernel needs that header, add its folder to include_dirs."
            for header in unknown
        ]
    source = compiler.prepared(source, constants)
    if digest := outside_digest(source, outside):
        source = replace(source, text=f"{source.text}\n/* Other files that the compiler reads: {digest} */\n")
    return replace(source, defines={}, knobs=()), warnings
