"""The summary for a pull request."""

from collections import Counter
from collections.abc import Sequence

from workbench.history.comparison import Comparison
from workbench.history.text import MOST_MARKDOWN_ROWS, markdown_table, markdown_text
from workbench.profiling.profile import Section
from workbench.reports import appendices
from workbench.reports.answers import Answer, baseline_heading, column_headings, headlines
from workbench.reports.models import PARTS_METHOD, ModelAccount

_FACTS = ("Compiler", "Driver", "Timing", "Checked", "Throttled", "Times are")
_MOST_MODELS, _MOST_PROFILES = 3, 5


def render_markdown(
    answers: Sequence[Answer],
    models: Sequence[ModelAccount],
    title: str,
    byline: str,
    comparison: Comparison | None,
    profiles: Sequence[Section] = (),
) -> str:
    blocks = [f"### {markdown_text(title)}"]
    for model in models[:_MOST_MODELS]:
        blocks += _model_blocks(model, MOST_MARKDOWN_ROWS // min(len(models), _MOST_MODELS))
    if len(models) > _MOST_MODELS:
        blocks.append(f"These are the {_MOST_MODELS} newest of {len(models):,} tunings of models.")
    blocks += ["#### Each problem"] * bool(models and answers)
    blocks += map(markdown_text, [*(headlines(answers) if answers else []), *filter(None, [byline])])
    blocks += _problem_blocks(answers, comparison) if answers else []
    return "\n\n".join(blocks + _profile_blocks(profiles)) + "\n"


def _profile_blocks(profiles: Sequence[Section]) -> list[str]:
    blocks = ["#### Profiles"] * bool(profiles)
    for each in profiles[:_MOST_PROFILES]:
        blocks.append(markdown_text(f"{each.title}: {each.setting}"))
        blocks.append("\n".join(f"- {markdown_text(sentence)}" for sentence in each.sentences))
    left = len(profiles) - _MOST_PROFILES
    return blocks + [f"An HTML report shows {left:,} more."] * (left > 0)


def _model_blocks(model: ModelAccount, most_parts: int) -> list[str]:
    blocks = [markdown_text(f"{model.headline} {model.setting}")]
    if whole := model.whole_cells():
        blocks += [markdown_table(whole), f"<sub>{markdown_text(model.method)}</sub>"]
    if parts := model.part_cells():
        left = f" These are the {most_parts} costliest of {len(parts):,}." * (len(parts) > most_parts)
        blocks += [markdown_table(parts[:most_parts]), f"<sub>{markdown_text(PARTS_METHOD + left)}</sub>"]
    return blocks + list(map(markdown_text, model.record.notes))


def _problem_blocks(answers: Sequence[Answer], comparison: Comparison | None) -> list[str]:
    blocks = []
    machines = appendices.machines(answers)
    shown = (
        answers
        if len(answers) <= MOST_MARKDOWN_ROWS
        else sorted(answers, key=lambda a: -a.cost)[:MOST_MARKDOWN_ROWS]
    )
    methods = {answer.setting for answer in answers} - {""}
    headings = column_headings(answers)[0], baseline_heading(answers)
    blocks.append(
        markdown_table([_cells(each, len(machines) > 1, len(methods) > 1, *headings) for each in shown])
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
    return blocks


def _cells(
    answer: Answer, shows_device: bool, shows_method: bool, figure: str, over_baseline: str
) -> dict[str, str]:
    words = answer.words()
    return {
        "Problem": str(answer.lead["problem"]),
        "Device": str(answer.lead["device"]) * shows_device,
        "Timing": answer.setting * shows_method,
        figure: ", ".join(filter(None, [words["time"], words["host"]])),
        "Over default": words["default"],
        over_baseline: words["vendor"] + f", {answer.vendor}" * (answer.has_caveat and bool(answer.best)),
        "Best config": f"{words['solver']} {words['config']}".strip(),
    }
