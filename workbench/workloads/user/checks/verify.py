"""Calls a user's `verify` on the arguments as a config has left them."""

import numbers
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from workbench.space.rules import wanted_names
from workbench.workloads.bench import Wrong
from workbench.workloads.user.libraries import is_array, to_numpy


def run_verify(verify: Callable[..., Any], values: Mapping[str, Callable[[], Any]]) -> None:
    """Raises Wrong unless it passes. Only the values that it names are fetched."""
    names = wanted_names(verify, values)
    chosen = {name: values[name]() for name in (values if names is None else names)}
    try:
        answer = verify(chosen) if names is None else verify(**chosen)
    except BaseException as error:  # pytest.fail and sys.exit raise no Exception
        hint = "" if names is not None else "\nIt names no argument or knob, so it got them all as one dict."
        raise Wrong(_describe_raised(error) + hint) from None
    if fault := _fault(answer):
        raise Wrong(f"verify returned {fault}.")


def _describe_raised(error: BaseException) -> str:
    """With the line that raised, because a bare `assert` has no message."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if frame.filename == frames[0].filename and frame.line]
    words = f"verify raised {type(error).__name__}: {error}".rstrip(": \n")
    return f"{words}\nAt line {own[-1].lineno}: {own[-1].line}" if own else words


def _fault(answer: Any) -> str | None:
    """An answer such as `(False, "why")` or an error's size is true to Python, and must not pass."""
    if is_array(answer):
        answer = to_numpy("verify's result", answer)
        if answer.dtype == bool and answer.ndim and not answer.all():
            first = np.argwhere(~answer)[0].tolist()
            return f"False for {np.count_nonzero(~answer)} of {answer.size} elements, the first at {first}"
        answer = answer.all() if answer.dtype == bool else answer[()]
    if answer is None:
        return None
    if isinstance(answer, numbers.Integral | np.bool_) and answer in (0, 1):
        return None if answer else "False"
    return f"{answer!r}, and it must return True, False or nothing"
