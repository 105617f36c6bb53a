"""`workbench COMMAND`. Bad input gets one message and exit status 2, never a traceback."""

import difflib
import io
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from workbench.cli.compare import compare
from workbench.cli.exits import Commands, failures_as_statuses
from workbench.cli.history import app as history_commands
from workbench.cli.leaderboard import leaderboard
from workbench.cli.qualify import qualify
from workbench.cli.report import report
from workbench.cli.sets import ResumeRunOption, attention, collect, matmul
from workbench.core.errors import Error, unknown
from workbench.core.version import VERSION

app = typer.Typer(
    cls=Commands,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_PASS_ON = {"allow_extra_args": True, "ignore_unknown_options": True}


def _show_version(wanted: bool) -> None:
    if wanted:
        print(VERSION)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_show_version)
    ] = False,
) -> None:
    """Tune GPU and CPU kernels, and keep the history."""


@app.command(context_settings=_PASS_ON)
def lab(context: typer.Context) -> None:
    """Open JupyterLab on the workbench notebook. Other options go to Jupyter."""
    from workbench.cli.lab import open_lab

    open_lab(context.args)


@app.command(context_settings=_PASS_ON)
def serve(
    context: typer.Context,
    engine: Annotated[
        str | None, typer.Option(help="cuda (or gpu) or cpu. Default: cuda where it works.")
    ] = None,
    history: Annotated[str | None, typer.Option(metavar="FOLDER", help="Where the rows go.")] = None,
) -> None:
    """Show the panel alone, as a web page. Other options go to Voila."""
    from workbench.cli.serve import serve

    serve(context.args, engine, history)


@app.command()
def doctor() -> None:
    """Say which engines work here, and how to fix the others. Exits 1 if none does."""
    from workbench.cli.doctor import examine

    raise typer.Exit(0 if examine() else 1)


@app.command(
    context_settings=_PASS_ON, options_metavar="[OPTIONS] [--dt=.. --stag=.. ...] DESCRIPTOR|FILE ..."
)
def tune(
    context: typer.Context,
    engine: Annotated[
        str | None, typer.Option(help="cuda (or gpu) or cpu. Default: cuda where it works.")
    ] = None,
    device: Annotated[int | None, typer.Option(help="The GPU's index.")] = None,
    solver: Annotated[list[str] | None, typer.Option(help="Only this solver; may be repeated.")] = None,
    knob: Annotated[
        list[str] | None, typer.Option(metavar="ID=VALUE[,VALUE...]", help="Fix or sweep a knob.")
    ] = None,
    tiles: Annotated[list[str] | None, typer.Option(help="A tile configuration; may be repeated.")] = None,
    strategy: Annotated[str, typer.Option(help="model, random, exhaustive or optuna.")] = "model",
    seed: Annotated[int | None, typer.Option(help="Seeds the strategy.")] = None,
    budget: Annotated[int | None, typer.Option(help="Configs for each problem. Default: 100.")] = None,
    seconds: Annotated[float | None, typer.Option(help="A limit on the whole sweep.")] = None,
    timeout: Annotated[
        float | None, typer.Option(help="Seconds for one compile or one trial. Default: 60.")
    ] = None,
    cache: Annotated[
        str | None, typer.Option(help="cold or hot. Default: cold, unless run back to back.")
    ] = None,
    objective: Annotated[
        str, typer.Option(help="time, sustained, energy, or FILE.py:NAME for a function of the row.")
    ] = "time",
    fresh: Annotated[bool, typer.Option("--fresh", help="Measure again what is already stored.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the last unfinished run.")] = False,
    resume_run: ResumeRunOption = None,
    history: Annotated[str | None, typer.Option(metavar="FOLDER", help="Where the rows go.")] = None,
    label: Annotated[str | None, typer.Option(help="A name for the run.")] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run on.")
    ] = None,
) -> None:
    """Sweep problems given as benchdnn descriptors, batch files, tables or libraries' logs.

    Example: workbench tune --dt=bf16 --wtag=ba 4096x4096:4096x4096

    Exits 1 if a problem was skipped or had no correct config, and 130 after Ctrl-C.
    """
    from workbench.cli.tune import Selection, read_objective, tune_problems
    from workbench.tuning.search.options import Options

    options = Options.checked(
        strategy=strategy,
        seed=seed,
        budget=budget,
        seconds=seconds,
        timeout=timeout,
        cache=cache,
        objective=read_objective(objective),
        reuse=not fresh,
        resume=resume if resume_run is None else resume_run,
    )
    selection = Selection(engine, device, solver or None, knob or [], tiles or None, scheduler)
    try:
        status = tune_problems(context.args, selection, options, history, label)
    except Error as error:
        raise _misspelling(context, error) or error from None
    raise typer.Exit(status)


app.command()(matmul)
app.command()(attention)
app.command()(collect)
app.command()(qualify)
app.command()(report)
app.command()(compare)
app.command()(leaderboard)
app.add_typer(history_commands, name="history")


def _misspelling(context: typer.Context, error: Error) -> Error | None:
    """Unknown options go to the benchdnn reader, which cannot suggest our own options for a typo."""
    ours = [name for parameter in context.command.params for name in parameter.opts]
    for word in context.args:
        name = word.partition("=")[0]
        if f"Unknown option {name!r}" in str(error) and difflib.get_close_matches(name, ours, 1, 0.8):
            return unknown("option", name, ours)
    return None


def main(arguments: Sequence[str] | None = None) -> None:
    warnings.formatwarning = lambda message, *_, **__: f"workbench: warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # a problem's name may be beyond the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    with failures_as_statuses():
        app(arguments, prog_name="workbench")
