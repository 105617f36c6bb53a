"""`workbench compare`."""

from typing import Annotated

import typer

from workbench.cli.history import HistoryOption


def compare(
    base: Annotated[
        str, typer.Argument(help="A history, a report, a log, a run's label or id, or PATH@RUN.")
    ],
    new: Annotated[str, typer.Argument(help="Likewise.")],
    threshold: Annotated[
        float | None, typer.Option(help="The least change that counts, as a share. Default: 0.03.")
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print it for a pull request.")] = False,
    history: HistoryOption = None,
) -> None:
    """Call each problem of two runs faster, slower, same or unclear.

    Example: workbench compare previous latest

    Exits 1 if a problem is slower, or no longer has a config that passes.
    """
    from workbench.history import comparison
    from workbench.reports.sources import with_logs

    result = comparison.compare(with_logs(base), with_logs(new), history=history, threshold=threshold)
    print(result.markdown().rstrip() if markdown else result.summary())
    raise typer.Exit(int(result.has_regression))
