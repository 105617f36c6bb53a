"""The summary for a pull request."""

from collections import Counter
from collections.abc import Sequence

from workbench.history.comparison import Comparison
from workbench.history.text import MOST_MARKDOWN_ROWS, markdown_table, markdown_text
from workbench.reports import appendices
from workbench.reports.answers import Answer, baseline_heading, headlines

_FACTS = ("Compiler", "Driver", "Timing", "Checked", "Throttled", "Times are")


def render_markdown(answers: Sequence[Answer], title: str, byline: str, comparison: Comparison | None) -> str:
    blocks = [
        f"### {markdown_text(title)}",
        *map(markdown_text, [*headlines(answers), *filter(None, [byline])]),
    ]
    machines = appendices.machines(answers)
    shown = (
        answers
        if len(answers) <= MOST_MARKDOWN_ROWS
        else sorted(answers, key=lambda a: -a.cost)[:MOST_MARKDOWN_ROWS]
    )
    methods = {answer.lead["timing_method"] for answer in answers} - {None}
    heading = baseline_heading(answers)
    blocks.append(
        markdown_table([_cells(each, len(machines) > 1, len(methods) > 1, heading) for each in shown])
    )
    if len(shown) < len(answers):
        blocks.append(f"These are the {len(shown)} costliest of {len(answers):,} problems.")
    if comparison:
        blocks += ["#### Against the base", comparison.markdown().rstrip()]
    if failed := Counter(row["status"] for a in answers for row in a.rows if row["status"] != "ok"):
        blocks.append(
            markdown_text(f"Failed trials: {', '.join(f'{n:,} {s}' for s, n in failed.most_common())}.")
        )
    for device, facts in machines.items():
        lines = [f"{name}: {facts[name]}." for name in _FACTS if name in facts]
        blocks.append(f"<sub>{markdown_text(' '.join([f'{device}.', *lines]))}</sub>")
    return "\n\n".join(blocks) + "\n"


def _cells(answer: Answer, shows_device: bool, shows_method: bool, over_baseline: str) -> dict[str, str]:
    words = answer.words()
    return {
        "Problem": str(answer.lead["problem"]),
        "Device": str(answer.lead["device"]) * shows_device,
        "Timing": (answer.lead["timing_method"] or "") * shows_method,
        "Time": ", ".join(filter(None, [words["time"], words["host"]])),
        "Over default": words["default"],
        over_baseline: words["vendor"] + f", {answer.vendor}" * (answer.has_caveat and bool(answer.best)),
        "Best config": f"{words['solver']} {words['config']}".strip(),
    }
