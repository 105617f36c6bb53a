"""Small pieces of HTML. Text is escaped unless it came from `tag`, so a user's name cannot become markup."""

import html

import ipywidgets

from workbench.core.errors import Error


class Markup(str):
    """Text that is already HTML."""


def tag(name: str, kind: str, *children: object, **attributes: str) -> Markup:
    """An element whose CSS classes are `kind`."""
    listed = "".join(f' {key}="{html.escape(value)}"' for key, value in {"class": kind, **attributes}.items())
    # JupyterLab typesets what lies between dollar signs, unless they are in different elements.
    inner = "".join(
        child if isinstance(child, Markup) else html.escape(str(child)).replace("$", "<span>$</span>")
        for child in children
    )
    return Markup(f"<{name}{listed}>{inner}</{name}>")


def error_box(error: BaseException) -> Markup:
    text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return tag("div", "wb-error", text, role="alert")


def box(kind: str, *children: ipywidgets.Widget) -> ipywidgets.Box:
    return ipywidgets.Box(children).add_class(kind)


def field(label: str, control: ipywidgets.Widget) -> ipywidgets.Widget:
    """A control with its label above it."""
    control.description = label
    return control.add_class("wb-field")


def heading(text: str) -> ipywidgets.HTML:
    return ipywidgets.HTML(tag("div", "wb-heading", text))
