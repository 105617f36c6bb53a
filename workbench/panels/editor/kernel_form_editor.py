"""Kernel mode's form. Its controls edit a KernelDraft, and are drawn from it."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import ipywidgets

from workbench.panels.editor.form_fields import ARGUMENTS, KNOBS, LAUNCH, WHERE
from workbench.panels.editor.kernel_check import Compilation, check_source
from workbench.panels.editor.kernel_draft import KernelDraft
from workbench.panels.editor.kernel_editor import SourceEditor
from workbench.panels.editor.kernel_examples import EXAMPLES
from workbench.panels.editor.kernel_form import DTYPES, FILLS, GEOMETRY, LABELS, Argument
from workbench.panels.state.shared import Subject, or_refusal
from workbench.panels.tabs.base import Tab
from workbench.panels.widgets.controls import TextEditor
from workbench.panels.widgets.markup import aside, box, card, field, set_visible, tag, warning_box
from workbench.workloads.source.reading.parameters import Parameter

_HINTS = {"block": "256", "grid": "ceil_div(n, 256)"}
_HOW = "A shape may use the scalars. Expected is NumPy; with none, configs must agree with the first."


class KernelFormEditor(SourceEditor):
    def __init__(self, tab: Tab, *callbacks: Callable[[], None]) -> None:
        super().__init__(tab, *callbacks)
        self._draft = KernelDraft(EXAMPLES[tab.state.graph_device.engine])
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
        self._controls = texts | self._editors  # by the form's field
        self._messages |= {part: ipywidgets.HTML() for part in (LAUNCH, KNOBS, WHERE, ARGUMENTS)}
        self._rows: dict[Parameter, _ArgumentRow] = {}
        self._arguments, self._displaced = (
            box("wb-stack wb-arguments"),
            ipywidgets.HTML(layout={"flex": "1"}),
        )
        take_back = tab.button("Bring them back", lambda: self._after(self._draft.take_back_settings))
        self._notice = box("wb-toolbar wb-question", self._displaced, take_back)
        self.children = [
            *self.children,
            self._notice,
            box("wb-toolbar", *texts.values()),
            self._messages[LAUNCH],
            box(
                "wb-pair",
                card("Knobs, one a line", self._editors[KNOBS], self._messages[KNOBS]),
                card("Restrictions, one a line", self._editors[WHERE], self._messages[WHERE]),
            ),
            card("Arguments", self._arguments, self._messages[ARGUMENTS], ipywidgets.HTML(aside(_HOW))),
        ]
        self._draw()
        self._rebuild()
        for name, control in self._controls.items():
            tab.watch(partial(self._on_field, name), control)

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
        set_visible(self._notice, draft.displaced)
        if draft.displaced:
            self._displaced.value = warning_box(
                f"This is another kernel, so the settings of {draft.displaced.bare_function} are put aside. "
                "Check the shapes and values below."
            )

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
        if is_array:
            self.controls["fill"] = field(f"Fill of {name}", ipywidgets.Dropdown(options=FILLS), 2)
        if is_array and not parameter.is_const:
            self.controls["expected"] = field(f"Expected {name}", _text("optional"), 3)
        declared = ipywidgets.HTML(tag("div", "wb-code", parameter.text))
        super().__init__([declared, *self.controls.values()], _dom_classes=["wb-argument"])

    def show(self, argument: Argument) -> None:
        for setting, control in self.controls.items():
            control.value = getattr(argument, setting)


def _text(placeholder: str) -> ipywidgets.Text:
    return ipywidgets.Text(placeholder=placeholder, continuous_update=False)
