"""Compiles a user's kernel ahead of a sweep, in a process of its own, and finds the lines at fault."""

import contextlib
import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from workbench.core.errors import CompileError, Error, LimitError
from workbench.engines.device import Device
from workbench.engines.registry import get_backend
from workbench.engines.sources import KernelSource
from workbench.panels.editor.form_fields import ARGUMENTS, LAUNCH, WHERE, blaming, read_knobs
from workbench.panels.editor.kernel_form import KernelForm
from workbench.space.knobs import Config, format_config
from workbench.tuning.search.options import DEFAULT_TIMEOUT
from workbench.tuning.workers.children import ChildTimeout
from workbench.tuning.workers.compile_pool import CompilePool
from workbench.workloads.source.reading.contents import load_with_flags
from workbench.workloads.user.tunable import Tunable

# gcc and clang write `kernel.c:7:26: error: ...`, and NVRTC `kernel.cu(7): warning #177-D: ...`.
_DIAGNOSTIC = re.compile(
    r"^(?:\./)?(?P<file>.+?)(?::(?P<line>\d+)(?::\d+)?|\((?P<nvrtc_line>\d+)\)): "
    r"(?:\w+ )?(?P<kind>error|warning|note)[^:\n]*: (?P<words>.*)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Compilation:
    filename: str
    summary: str
    log: str
    has_failed: bool = False  # for the first config, whose log it is
    is_usable: bool = True  # some config compiles

    def by_line(self) -> tuple[list[int], dict[str, str]]:
        """The source's lines that have errors, and the errors and warnings of each line."""
        faulty, messages = set(), dict[str, list[str]]()
        elsewhere = None
        for found in _DIAGNOSTIC.finditer(self.log):
            is_note = found["kind"] == "note"
            if found["file"] != self.filename:
                elsewhere = elsewhere if is_note else found
                continue
            # gcc puts an error in a knob's value at its #define, and names the line of its use in a note.
            cause, elsewhere = elsewhere if is_note else found, None
            if cause:
                line = found["line"] or found["nvrtc_line"]
                messages.setdefault(line, []).append(cause["words"])
                faulty |= {int(line)} if cause["kind"] == "error" else set()
        return sorted(faulty), {line: "\n".join(dict.fromkeys(words)) for line, words in messages.items()}


def check(kernel: Tunable, stop: threading.Event) -> Compilation:
    """Evaluates `expect` and compiles the first config. If that fails, it tries two others."""
    with blaming(ARGUMENTS):
        problem, solver = kernel.snapshot()
    device = get_backend(solver.engine).compile_target()
    with blaming(WHERE):
        space = solver.space(problem, device)
        configs = solver.guess(problem, device, space)[:1]
        for share in (1, 0.5):
            wanted = {knob.id: knob.choices[int(share * (len(knob.choices) - 1))] for knob in space.knobs}
            configs += [] if (config := space.nearest(wanted)) in configs else [config]
    with blaming(LAUNCH):
        candidates = [(configs[0], solver.solution(problem, device, configs[0]).compiled_ahead)]
    if not candidates[0][1]:
        return Compilation("", "There is nothing to compile. Start calls it in a process of its own.", "")
    for config in configs[1:]:
        with contextlib.suppress(Error):  # it will be an `invalid` row
            candidates.append((config, solver.solution(problem, device, config).compiled_ahead))
    return _compile(candidates, device, stop)


def check_source(form: KernelForm, stop: threading.Event) -> Compilation | None:
    """For a form that makes no kernel yet. None unless the compiler finds a line of the source at fault."""
    entry = "unknown"
    with contextlib.suppress(Error):
        entry = form.function
    try:
        config = {name: values[0] for name, values in read_knobs(form.knobs).items()}
        source, _ = load_with_flags(form.given, {}, form.fixed_flags)
    except Error:
        return None
    if "<" in entry or re.search(
        r"\btemplate\b", source.text
    ):  # only a whole kernel knows which knobs are macros
        return None
    source = form.backend.compiler.routed([replace(source, entry=entry, defines=config)])
    compiled = _compile([(config, [source])], form.backend.compile_target(), stop)
    return compiled if compiled.by_line()[0] else None


def _compile(
    candidates: Sequence[tuple[Config, Sequence[KernelSource]]], device: Device, stop: threading.Event
) -> Compilation:
    filename, failure = candidates[0][1][0].filename, ""
    first, backend = _with(candidates[0][0]), get_backend(device.engine)
    with _pool(device, stop) as pool:
        for config, sources in candidates:
            linked = [replace(s, flags=(*s.flags, *backend.compiler_for(s).strict_flags)) for s in sources]
            try:
                binaries = pool.submit(linked, DEFAULT_TIMEOUT).result()
            except (CompileError, LimitError) as error:
                failure = failure or str(error)
                continue
            except ChildTimeout:
                failure = failure or f"The compiler took over {DEFAULT_TIMEOUT:g} s."
                continue
            if failure:
                summary = f"It compiles{_with(config)}, but not{first}."
                return Compilation(filename, summary, failure, has_failed=True)
            absent = f" That was for {device.arch}: there is no GPU here to run it." * bool(
                backend.why_unusable()
            )
            compilers = ", ".join(dict.fromkeys(each.compiler or device.compiler for each in sources))
            log = "\n".join(dict.fromkeys(binary.log.strip() for binary in binaries))
            return Compilation(filename, f"It compiles{first}.{absent}\nCompiler: {compilers}", log)
    return Compilation(filename, f"It does not compile{first}.", failure, has_failed=True, is_usable=False)


@contextlib.contextmanager
def _pool(device: Device, stop: threading.Event) -> Iterator[CompilePool]:
    pool = CompilePool(device, stop)
    try:
        yield pool
    finally:
        stop.set()
        pool.close()


def _with(config: Config) -> str:
    return f" with {format_config(config)}" if config else ""
