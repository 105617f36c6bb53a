"""`wb.collect`."""

import contextlib
import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench.batches.benchdnn import Importer, command_line, find_executable
from workbench.batches.resuming import describe_call, find_resumed
from workbench.batches.running import Collector
from workbench.batches.settings import Settings
from workbench.batches.verdicts import Collection, Verdict
from workbench.core.errors import Error, whole_number
from workbench.core.files import PathLike
from workbench.engines.registry import find_device, get_backend
from workbench.history.history import open_history
from workbench.history.store.writer import RunWriter
from workbench.problems.benchdnn.options import OWN_DRIVERS
from workbench.problems.listed import UNSUPPORTED, ListedProblem
from workbench.problems.reading import is_plain_batch, read_problems
from workbench.solvers.registry import all_solvers
from workbench.tuning.resuming import history_for
from workbench.tuning.search.options import Options
from workbench.tuning.search.run import Run
from workbench.tuning.workers.children import Stopped
from workbench.tuning.workers.runner import LocalRunner


def collect(
    problems: PathLike | Iterable[ListedProblem],
    *,
    engine: str | None = "cpu",
    device: int | None = None,
    impl: str | Sequence[str] | None = None,
    skip_impl: str | Sequence[str] | None = None,
    collect: str = "corr",
    name: str | None = "",
    tune: bool = False,
    budget: int | None = None,
    timeout: float | None = None,
    baseline: bool = False,
    resume: bool | str | Collection | None = False,
    history: Any = None,
    benchdnn: PathLike | None = None,
    progress: bool = True,
    on_result: Callable[[Verdict], object] | None = None,
    on_line: Callable[[str], object] | None = None,
    stop: threading.Event | None = None,
) -> Collection:
    """Checks and times every problem of a set, and stores the rows. docs/problem-sets.md has the options.

    `problems` is a file, pasted text, or a list from `read_problems` or `generate`. The engine is `cpu`
    unless named, as in synthdnn; None takes `cuda` where it works. Ctrl-C, or setting `stop`, returns the
    verdicts so far, and `resume` continues that run.
    """
    settings = Settings.checked(collect, name, impl, skip_impl, tune)
    options = Options.checked(budget=budget, timeout=timeout, reuse=False, baseline=baseline)
    store, listed = open_history(history_for(resume, history)), _as_list(problems)
    if budget is not None and not tune:
        raise Error("A budget counts the configs that tuning tries, so ask to tune as well.")
    if benchdnn is None:
        target = find_device(engine, device)
        where, engine = target.name, target.engine
        _warn_of_idle_filters(settings, target.engine)
    elif tune or baseline or timeout is not None:
        raise Error("benchdnn runs by its own rules: it takes no tune, baseline or timeout.")
    else:
        executable, kind = find_executable(benchdnn), _benchdnn_engine(engine, device)
        where = f"{executable} {kind}"
    writer = RunWriter(store.folder if store else None)
    limits = {"budget": budget and int(budget), "timeout": timeout and float(timeout)}
    call = describe_call(listed, where, writer, settings.to_record() | limits)
    call.options.update(engine=engine, device=device and int(device), baseline=options.baseline)
    resumed = find_resumed(store.folder, resume, call, listed, settings) if store else None
    if resumed and tune and budget is None:
        call.options["budget"] = resumed.record.call.options.get("budget")
        options = replace(options, budget=Options.checked(budget=call.options["budget"]).budget)
    run, earlier = Run(writer, stop, None, False), resumed.rows if resumed else []
    with contextlib.ExitStack() as stack:
        if benchdnn is not None:
            command = command_line(executable, settings, kind, _only_driver(listed))
            batch = stack.enter_context(_batch_file(problems, listed))
        if resumed:
            resumed.reopen(writer, settings.name or None, call)
        else:
            writer.open(replace(writer.record, label=settings.name or None, call=call))
        is_finished = False
        stack.callback(lambda: writer.close(is_finished=is_finished))
        callbacks = stack.enter_context(_progress(len(listed) if progress else None, on_result, on_line))
        collection = Collection(writer, *callbacks)
        collection.notes = run.notes
        if resume and not resumed:
            run.note("The history has no run of this set with these options, so this one began afresh.")
        try:
            if benchdnn is not None:
                Importer(settings, kind, run, collection).run(command, batch, earlier)
            else:
                runner = stack.enter_context(contextlib.closing(LocalRunner(target)))
                collection.say(f"workbench: collecting {len(listed):,} problems with the {target}")
                Collector(settings, options, runner, run, collection).run(listed, earlier)
            is_finished = collection.error is None
        except (KeyboardInterrupt, Stopped):
            collection.interrupted = True
        collection.rows = list({row["trial_id"]: row for row in earlier + run.rows}.values())
        if benchdnn is None:
            collection.say(collection.tally())
    return collection


def _as_list(problems: Any) -> list[ListedProblem]:
    is_listed = isinstance(problems, Iterable) and not isinstance(problems, str | os.PathLike)
    listed = list(problems) if is_listed else read_problems(problems)
    if strangers := [each for each in listed if not isinstance(each, ListedProblem)]:
        raise Error(
            f"A set holds problems from read_problems or generate, not {type(strangers[0]).__name__}."
        )
    if not listed:
        raise Error("The set has no problem in it.")
    return listed


def _warn_of_idle_filters(settings: Settings, engine: str) -> None:
    ids = [solver.id for solver in all_solvers() if solver.engine == engine]
    if not any(map(settings.allows, ids)):
        warnings.warn(f"The filter leaves none of the solvers, which are {', '.join(ids)}.", stacklevel=3)


def _benchdnn_engine(engine: str | None, device: int | None) -> str:
    kind = get_backend("cpu" if engine is None else engine).hardware.kind
    return kind if device is None else f"{kind}:{whole_number('device', device)}"


def _only_driver(listed: Sequence[ListedProblem]) -> str:
    drivers = sorted({problem.driver for problem in listed})
    for driver in drivers:
        if driver in OWN_DRIVERS:
            raise Error(f"benchdnn has no {driver} driver, and this set has {driver} problems.")
    if len(drivers) > 1:
        raise Error(f"benchdnn runs one driver at a time, and this set has {' and '.join(drivers)} problems.")
    return drivers[0]


@contextlib.contextmanager
def _batch_file(source: Any, listed: Sequence[ListedProblem]) -> Iterator[str]:
    """The user's own file where benchdnn can read it, since it may hold options that we ignore."""
    if isinstance(source, str | os.PathLike) and is_plain_batch(source):
        yield os.path.expanduser(source)
        return
    with tempfile.TemporaryDirectory(prefix="workbench-") as folder:
        path = Path(folder) / "set"
        lines = [f"--reset {problem.text}\n" for problem in listed if UNSUPPORTED not in problem.text]
        if left_out := len(listed) - len(lines):
            warnings.warn(
                f"benchdnn has no terms for {left_out:,} of the problems, so it skips them.", stacklevel=4
            )
        path.write_text("".join(lines), encoding="utf-8")
        yield str(path)


@contextlib.contextmanager
def _progress(
    total: int | None, on_result: Callable[[Verdict], object] | None, on_line: Callable[[str], object] | None
) -> Iterator[tuple[Any, Any]]:
    """The two callbacks, which also move a bar if there is a total."""
    if total is None:
        yield on_result, on_line
        return
    from tqdm.auto import tqdm

    def advance(verdict: Verdict) -> None:
        bar.update()
        if on_result:
            on_result(verdict)

    def say(line: str) -> None:
        if on_line:
            with bar.external_write_mode():
                on_line(line)

    with tqdm(total=total, unit="problem") as bar:
        yield advance, say
