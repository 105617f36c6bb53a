"""Kernel mode's form. Its controls edit a KernelDraft, and are drawn from it."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import ipywidgets

from workbench.panels.editor.form_arguments import DTYPES, FILLS, STRUCT, Argument, usual_argument
from workbench.panels.editor.form_fields import ARGUMENTS, KNOBS, LAUNCH, OPTIONS, WHERE
from workbench.panels.editor.kernel_check import Compilation, check_source
from workbench.panels.editor.kernel_draft import KernelDraft
from workbench.panels.editor.kernel_editor import SourceEditor
from workbench.panels.editor.kernel_examples import EXAMPLES
from workbench.panels.editor.kernel_form import GEOMETRY, LABELS, forget_headers
from workbench.panels.editor.opening.bar import SourceBar
from workbench.panels.editor.opening.files import OpenSources
from workbench.panels.editor.opening.guesses import offered_knobs, what_to_check
from workbench.panels.state.shared import Subject, or_refusal
from workbench.panels.tabs.base import Tab
from workbench.panels.widgets.controls import TextEditor
from workbench.panels.widgets.markup import aside, box, card, field, set_visible, tag, warning_box
from workbench.workloads.source.reading.parameters import Parameter

_HINTS = {"block": "256", "grid": "ceil_div(n, 256)"}
_HOW = (
    "A shape may use the scalars. The fill output is for an array that the kernel writes whole and never "
    "reads. Expected is NumPy; with none, configs must agree with the first."
)


class KernelFormEditor(SourceEditor):
    def __init__(self, tab: Tab, *callbacks: Callable[[], None]) -> None:
        super().__init__(tab, *callbacks, source=TextEditor(label="Source", language="c", lines=16))
        self._sources = OpenSources(EXAMPLES[tab.state.graph_device.engine])
        self._bar = SourceBar(tab, self._sources, self._after)
        texts = {
            name: field(
                label,
                _text(f"such as {_HINTS[name]}" if name in _HINTS else "optional"),
                3 if name == "grid" else 1.7,
            )
            for name, label in LABELS.items()
        }
        for part, label, example in (
            (KNOBS, "Knobs", "BLOCK = 64, 128, 256"),
            (WHERE, "Restrictions", "BLOCK <= n"),
        ):
            self._editors[part] = TextEditor(
                label=label, language="python", lines=3, placeholder=f"such as {example}"
            )
        others = {
            "flags": field("Compiler flags", _text("such as -I../common -DNDEBUG"), 2),
            "options": field("More options", _text("of wb.Kernel: rtol=1e-3, verify=..., baseline=..."), 3),
        }
        self._offers, self._offered = box("wb-toolbar wb-offers"), dict[str, str]()
        self._guessed = ipywidgets.HTML()
        self._scrolled_to: tuple[object, str] = (None, "")
        self._controls = texts | others | self._editors  # by the form's field
        self._messages |= {part: ipywidgets.HTML() for part in (LAUNCH, KNOBS, WHERE, ARGUMENTS, OPTIONS)}
        self._rows: dict[Parameter, _ArgumentRow] = {}
        self._arguments, self._displaced = (
            box("wb-stack wb-arguments"),
            ipywidgets.HTML(layout={"flex": "1"}),
        )
        take_back = tab.button("Bring them back", lambda: self._after(self._draft.take_back_settings))
        self._notice = box("wb-toolbar wb-question", self._displaced, take_back)
        self.children = [
            self._bar,
            *self.children,
            self._notice,
            self._guessed,
            box("wb-toolbar", *texts.values()),
            self._messages[LAUNCH],
            box(
                "wb-pair",
                card("Knobs, one a line", self._editors[KNOBS], self._offers, self._messages[KNOBS]),
                card("Restrictions, one a line", self._editors[WHERE], self._messages[WHERE]),
            ),
            card("Arguments", self._arguments, self._messages[ARGUMENTS], ipywidgets.HTML(aside(_HOW))),
            box("wb-toolbar", *others.values()),
            self._messages[OPTIONS],
        ]
        self._draw()
        self._rebuild()
        for name, control in self._controls.items():
            tab.watch(partial(self._on_field, name), control)

    @property
    def _draft(self) -> KernelDraft:
        return self._sources.draft

    def refresh(self) -> None:
        if self._bar.follow_file():
            self._after(lambda: None)

    def files(self) -> list[Path]:
        return [*filter(None, [self._draft.form.path]), *super().files()]

    def reload(self) -> None:
        forget_headers()
        super().reload()

    def _add_knob(self, line: str) -> None:
        if line in self._offered.values():  # a double click arrives before the button has gone
            self._after(
                lambda: self._draft.edit("knobs", f"{self._draft.form.knobs.rstrip()}\n{line}".lstrip())
            )

    def _on_field(self, name: str) -> None:
        self._after(lambda: self._draft.edit(name, self._controls[name].value))

    def _on_argument(self, name: str, setting: str, control: ipywidgets.Widget) -> None:
        argument = replace(self._draft.form.arguments[name], **{setting: control.value})
        self._after(lambda: self._draft.edit_argument(name, argument))

    def _after(self, edit: Callable[[], None]) -> None:
        edit()
        self._draw()
        self._rebuild()
        self._on_change()

    def _make(self) -> Subject:
        return Subject(self._draft.form.build(), self._draft.form.python(), "kernel", takes_tiles=False)

    def _filename(self) -> str:
        return self._draft.form.filename

    def _check_source(self) -> Callable[[threading.Event], Compilation | None]:
        return partial(check_source, self._draft.form)

    def _draw(self) -> None:
        draft, form = self._draft, self._draft.form
        self._rows = {p: self._rows.get(p) or self._new_row(p) for p in draft.parameters}
        with self._tab.writing():
            for name, control in self._controls.items():
                control.value = getattr(form, name)
            for parameter, row in self._rows.items():
                row.show(form.arguments[parameter.name])
        self._arguments.children = list(self._rows.values())
        for name in GEOMETRY:
            set_visible(self._controls[name], form.backend.language.has_grid)
        function = or_refusal(lambda: form.function)
        self._controls["name"].placeholder = function if isinstance(function, str) else ""
        self._bar.draw()
        self._show_the_kernel()
        self._draw_offers()
        self._guessed.value = tag("div", "wb-notice", what_to_check(form)) if form.is_guessed else ""
        set_visible(self._notice, draft.displaced)
        if draft.displaced:
            self._displaced.value = warning_box(
                f"This is another kernel, so the settings of {draft.displaced.bare_function} are put aside."
            )

    def _show_the_kernel(self) -> None:
        """Once for each kernel that is picked from a file, and not as its source is typed."""
        form = self._draft.form
        if (form.path, form.name) != self._scrolled_to and (name := form.listed_name):
            self._scrolled_to = form.path, form.name
            own = (each.line for each in form.kernels if (each.name, each.file) == (name, form.filename))
            self._source.top_line = max(next(own, 1) - 1, 1) if form.name else 1

    def _draw_offers(self) -> None:
        if (offered := offered_knobs(self._draft.form)) != self._offered:
            self._offered = offered
            buttons = [
                self._tab.button(f"+ {name}", partial(self._add_knob, line), f"Adds {line}")
                for name, line in offered.items()
            ]
            self._offers.children = [ipywidgets.HTML(aside("Could be knobs:")), *buttons]
        set_visible(self._offers, offered)

    def _new_row(self, parameter: Parameter) -> "_ArgumentRow":
        row = _ArgumentRow(parameter)
        for setting, control in row.controls.items():
            self._tab.watch(partial(self._on_argument, parameter.name, setting, control), control)
        return row


class _ArgumentRow(ipywidgets.Box):
    def __init__(self, parameter: Parameter) -> None:
        name, is_array = parameter.name, bool(parameter.is_pointer)
        self.controls = {  # by Argument's field
            "size": field(f"{'Shape' if is_array else 'Value'} of {name}", _text(""), 2),
            "dtype": field(f"Dtype of {name}", ipywidgets.Dropdown(options=DTYPES), 2),
        }
        if usual_argument(parameter).dtype == STRUCT:
            del self.controls["dtype"]
            self.controls["size"].add_class("wb-struct")
        if is_array:
            fills = [fill for fill in FILLS if fill != "output" or not parameter.is_const]
            self.controls["fill"] = field(f"Fill of {name}", ipywidgets.Dropdown(options=fills), 2)
        if is_array and not parameter.is_const:
            self.controls["expected"] = field(f"Expected {name}", _text("optional"), 3)
        declared = ipywidgets.HTML(tag("div", "wb-code", parameter.text))
        super().__init__([declared, *self.controls.values()], _dom_classes=["wb-argument"])

    def show(self, argument: Argument) -> None:
        for setting, control in self.controls.items():
            control.value = getattr(argument, setting)


def _text(placeholder: str) -> ipywidgets.Text:
    return ipywidgets.Text(placeholder=placeholder, continuous_update=False)
