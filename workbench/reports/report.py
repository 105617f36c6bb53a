"""`wb.report`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workbench.batches.scatters import Scatter
from workbench.core.errors import Error
from workbench.core.files import PathLike, write_atomically
from workbench.history.comparison import compare
from workbench.history.exchange.bundle import Bundle
from workbench.history.naming import read_named
from workbench.reports.answers import answers_of
from workbench.reports.markdown import render_markdown
from workbench.reports.models import accounts_of
from workbench.reports.privacy import Scrubber, author
from workbench.reports.profiles import profile_sections
from workbench.reports.sources import path_of, runs_meant, with_logs

_MARKDOWN_SUFFIXES = (".md", ".markdown")


def report(
    sources: Any,
    output: PathLike = "report.html",
    *,
    title: str | None = None,
    history: Any = None,
    base: Any = None,
    scatter: str | Sequence[str] = (),
    identify: bool = False,
) -> Path:
    """Writes one HTML file that works offline, or a summary if the name ends in `.md`, and returns its path.

    `sources` is a sweep's result, a tuned model, a history, a report, a log, a frame of trials or the label
    of a run in `history`, or a list of them. `base` is one more, to compare them with. Names of the user and
    host, and local paths, are left out unless `identify` is true.
    """
    path = report_path(output)
    options = {"title": title, "history": history, "base": base, "scatter": scatter, "identify": identify}
    write_atomically(path, render(sources, path.name, **options).encode(errors="replace"))
    return path


def report_path(output: PathLike) -> Path:
    if not isinstance(output, str | os.PathLike):
        raise Error(f"output is a file's name, not {type(output).__name__}. Give several sources as a list.")
    path = Path(output).expanduser()
    if path.suffix.lower() not in (".html", ".htm", *_MARKDOWN_SUFFIXES):
        raise Error(
            f"A report's name ends in .html, or in .md for a summary, and {str(output)!r} does neither."
        )
    return path


def render(
    sources: Any,
    filename: str = "report.html",
    *,
    title: str | None = None,
    history: Any = None,
    base: Any = None,
    scatter: str | Sequence[str] = (),
    identify: bool = False,
) -> str:
    """The text that `report` would write under that name."""
    if not isinstance(title, str | None):
        raise Error(f"title must be text, not {title!r}.")
    specs: list[Any] = (
        list(scatter) if isinstance(scatter, list | tuple) else [scatter] * (scatter is not None)
    )
    for spec in specs:
        Scatter.parse(spec)
    scrubber = None if identify else Scrubber()

    def read(source: Any) -> Bundle:
        bundle = read_named(with_logs(source), history)
        return scrubber.bundle(bundle) if scrubber else bundle

    given = sources if isinstance(sources, list | tuple) else [sources]
    bundles = [read(source) for source in given]
    bundle = Bundle.joined(bundles or [Bundle.of_rows([])])
    models = list(accounts_of(bundle).values())
    if not len(bundle.table) and not models and not bundle.profiles:
        raise Error("There are no trials to report.")
    answers = answers_of(bundle, set().union(*map(runs_meant, given, bundles)))
    profiles = profile_sections(bundle, answers)
    parts = {part.problem for model in models for part in model.record.parts}
    names = {answer.lead["problem_name"] for answer in answers if answer.lead["problem"] not in parts}
    names |= {model.record.name for model in models}
    title = title or (f"Tuning {names.pop()}" if len(names) == 1 and all(names) else "Tuning report")
    byline = "Made by {} on {}.".format(*author()) if identify else ""
    comparison = None if base is None else compare(read(base), bundle)
    if filename.lower().endswith(_MARKDOWN_SUFFIXES):
        if specs:
            raise Error("A Markdown summary has no plots, so it takes no scatter. Write an .html report.")
        return render_markdown(answers, models, title, byline, comparison, profiles)

    from workbench.reports.page import render_page, scatter_plots  # a summary needs no plotly

    paths = [path_of(source) for source in given]
    series = [path.name if path else f"source {number}" for number, path in enumerate(paths, 1)]
    scatters = scatter_plots(bundles, list(map(scrubber.text, series)) if scrubber else series, specs)
    page = render_page(
        bundle,
        answers,
        models,
        title=title,
        byline=byline,
        filename=filename,
        comparison=comparison,
        scatters=scatters,
        profiles=profiles,
    )
    return page.replace("\0", "\ufffd")  # a NUL in a name would make the file unreadable as text
