"""Kernel mode's form as it is being filled in. Its settings belong to one kernel. It has no widgets."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from workbench.core.errors import Error
from workbench.engines.directives import blank_comments
from workbench.panels.editor.form_arguments import STRUCT, Argument, usual_argument
from workbench.panels.editor.form_fields import knob_name
from workbench.panels.editor.kernel_form import KernelForm
from workbench.panels.editor.opening.guesses import filled_in
from workbench.workloads.source.reading.parameters import Parameter


@dataclass(frozen=True)
class _Outline:
    """A form whose signature could be read."""

    form: KernelForm
    parameters: list[Parameter]

    @cached_property
    def traits(self) -> tuple[object, ...]:
        """The function's name, its parameters, and the rest of the code."""
        name = self.form.bare_function
        rest = re.sub(rf"\b{re.escape(name)}\s*\([^()]*\)", "", blank_comments(self.form.source))
        return (
            self.form.listed_name or name,
            [parameter.text for parameter in self.parameters],
            "".join(rest.split()),
        )

    def is_edit_of(self, other: "_Outline") -> bool:
        """An edit changes one trait at a time, where another kernel differs in two or three."""
        is_renamed = self.traits[0] != other.traits[0]
        if is_renamed and other.traits[0] in [each.name for each in self.form.kernels]:
            return False  # the other is still in the source
        return sum(a != b for a, b in zip(self.traits, other.traits, strict=True)) < 2


class KernelDraft:
    def __init__(self, example: KernelForm, opened: KernelForm | None = None) -> None:
        self._example, self.form = example, opened or example
        self._known = _Outline(self.form, self.form.parameters())
        self._set_aside: list[_Outline] = []  # the latest first
        self.displaced: KernelForm | None = None  # by another kernel, until a setting is changed

    @property
    def parameters(self) -> list[Parameter]:
        """Those of the last signature that could be read."""
        return self._known.parameters

    def edit(self, field: str, text: str) -> None:
        changes: dict[str, Any] = {field: text}
        form = replace(self.form, **changes)
        if field == "source" and form.name and not re.search(rf"\b{re.escape(form.bare_function)}\b", text):
            unnamed = replace(form, name="")
            form = unnamed if _outline(unnamed) else form
        self.displaced = self.displaced if field in ("source", "name") else None
        self._become(form)

    def pick(self, name: str) -> None:
        """Another kernel of the source. Each keeps its own settings."""
        self.displaced = None
        self._become(replace(self.form, name=name))
        self.displaced = None

    def take_file(self, text: str) -> None:
        """The file's text as it is now. Edits that were made here stay on show."""
        is_edited, self.form = self.form.is_edited, replace(self.form, saved=text)
        if not is_edited:
            self.edit("source", text)

    def edit_argument(self, name: str, argument: Argument) -> None:
        self.displaced = None
        self._become(replace(self.form, arguments=self.form.arguments | {name: argument}))

    def take_back_settings(self) -> None:
        """The user says that this is the displaced kernel after all."""
        if displaced := self.displaced:
            self.displaced = None
            self._set_aside.pop(0)
            self._settle(replace(displaced, **self.form.file), displaced)

    def _become(self, form: KernelForm) -> None:
        now, before = _outline(form), self._known
        if now is None:
            # What is typed meanwhile belongs to the last kernel that could be read.
            self.form, self._known = form, replace(before, form=replace(form, **before.form.file))
            return
        # While a new kernel has no settings of its own, an Undo goes back to those that it displaced.
        order = [*self._set_aside, before] if self.displaced else [before, *self._set_aside]
        same = next((each for each in order if self._is_same_kernel(now, each)), None)
        if same is before:
            self._settle(form, before.form, before.parameters)
            return
        if not self.displaced:
            self._set_aside.insert(0, before)
        if same:
            self._set_aside.remove(same)
            self.displaced = None
            self._settle(replace(same.form, **form.file), same.form, same.parameters)
        else:
            self.displaced = self.displaced or before.form
            # A knob that the source mentions may well be another of its kernels'.
            knobs = _knobs_in(form) if form.source != before.form.source else ""
            fresh = filled_in(KernelForm(**form.file, knobs=knobs))
            self._settle(fresh, fresh)

    def _is_same_kernel(self, now: _Outline, before: _Outline) -> bool:
        """A kernel of the user's may have the example's very signature, but hardly all its knobs too."""
        had, kept, of_the_example = (
            {knob_name(line) for line in _knobs_in(form).split("\n")}
            for form in (before.form, replace(before.form, source=now.form.source), self._example)
        )
        left_the_example = had == of_the_example != kept
        return now.is_edit_of(before) and not left_the_example

    def _settle(self, form: KernelForm, before: KernelForm, declared: list[Parameter] | None = None) -> None:
        """`before` is the form that the settings came from, and `declared` its parameters."""
        parameters = (_outline(form) or self._known).parameters
        arguments = {
            p.name: _fitted(form.arguments.get(p.name), p, is_unchanged=p in (declared or ()))
            for p in parameters
        }
        # A parameter that is being retyped gets its settings back.
        form = replace(form, arguments=form.arguments | arguments)
        counted = _work(self._example)
        if _work(before) == counted != _work(form):  # the example's counts no longer describe this work
            flops, moved = (
                "" if getattr(form, count) == getattr(self._example, count) else getattr(form, count)
                for count in ("flops", "bytes")
            )
            form = replace(form, flops=flops, bytes=moved)
        self.form, self._known = form, _Outline(form, parameters)


def _outline(form: KernelForm) -> _Outline | None:
    try:
        return _Outline(form, form.parameters())
    except Error:
        return None


def _knobs_in(form: KernelForm) -> str:
    """The lines of the knobs that the source mentions."""
    words = set(re.findall(r"\w+", blank_comments(form.source)))
    return "\n".join(line for line in form.knobs.split("\n") if knob_name(line) in words)


def _fitted(argument: Argument | None, parameter: Parameter, *, is_unchanged: bool) -> Argument:
    """A parameter keeps its settings through edits of the signature, as far as they still suit it."""
    usual = usual_argument(parameter)
    if argument is None or _kind(argument) != _kind(usual):
        return usual
    dtype = argument.dtype if is_unchanged or parameter.dtype is None else usual.dtype
    if not parameter.is_const:
        return replace(argument, dtype=dtype)
    return replace(
        argument, dtype=dtype, expected="", fill=usual.fill if argument.fill == "output" else argument.fill
    )


def _kind(argument: Argument) -> tuple[bool, bool]:
    return bool(argument.fill), argument.dtype == STRUCT


def _work(form: KernelForm) -> dict[str, tuple[str, ...]]:
    """What the counts of FLOPs and bytes depend on, apart from the scalars that they name."""
    return {name: (a.dtype, a.size, a.expected) for name, a in form.arguments.items() if a.fill}
