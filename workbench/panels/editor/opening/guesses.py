"""Fills Kernel mode's form with what `wb.guess_setup` finds."""

import re
from dataclasses import replace

from workbench.core.errors import Error
from workbench.panels.editor.form_arguments import argument_of
from workbench.panels.editor.form_fields import knob_name
from workbench.panels.editor.kernel_form import KernelForm
from workbench.workloads.source.guessing.setup import KnobValues, Setup


def filled_in(form: KernelForm) -> KernelForm:
    """For a form that has no settings but knobs, which it keeps."""
    if (setup := _setup(form)) is None:
        return form
    needed = [knob_line(id, values) for id, values in setup.knobs.items() if id not in _named(form)]
    return replace(
        form,
        arguments={name: argument_of(guess) for name, guess in setup.arguments.items()},
        knobs="\n".join(filter(None, [form.knobs, *needed])),
        block=", ".join(setup.block),
        grid=", ".join(setup.grid),
        shared=setup.shared,
        is_guessed=True,
    )


def offered_knobs(form: KernelForm) -> dict[str, str]:
    """A line of Knobs for each name that could be a knob and is not one yet."""
    setup = _setup(form)
    possible = setup.knobs | setup.other_knobs if setup else {}
    return {id: knob_line(id, values) for id, values in possible.items() if id not in _named(form)}


def what_to_check(form: KernelForm) -> str:
    setup, words = _setup(form), "The shapes, values and fills below began as guesses from the source."
    if setup and setup.is_launch_from_the_file:
        words += " Block and Grid came from the source's own launch."
    elif setup and setup.block:
        words += " So did Block and Grid, as no launch in the source could be followed."
    if "__constant__" in form.source:
        words += (
            " __constant__ arrays keep the source's values, or zeros, unless More options has constants=."
        )
    return f"{words} Check them, and give an Expected result if you have one."


def knob_line(id: str, values: KnobValues) -> str:
    spelt = (str(v) if re.fullmatch(r"-?[\w. ]+", str(v)) else repr(v) for v in values)
    return f"{id} = {', '.join(spelt)}"


def _named(form: KernelForm) -> set[str]:
    return {knob_name(line) for line in form.knobs.split("\n")}


def _setup(form: KernelForm) -> Setup | None:
    try:
        return form.setup
    except Error:
        return None
