"""What the lessons in `notebooks/` share: their first line, their quick mode and their self-checks."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from workbench.engines.selection import find_device

T = TypeVar("T")

# In the notebook's folder, where a student can find it, and apart from their real tuning.
HISTORY = "course-history"


class WrongAnswer(AssertionError):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of the frames, which are not the student's."""
        return [f"Not yet. {self}"]


def begin(engine: str | None = None) -> str:
    """Says where the lesson's times come from, and returns that engine."""
    device = find_device(engine, None)
    print(f"This lesson runs live, with the {device}.")
    print(f"Its trials are kept in the folder {HISTORY}.")
    return device.engine


def scaled(full: T, *, quick: T) -> T:
    """`quick` where WORKBENCH_QUICK is 1, as it is in the tests."""
    return quick if os.environ.get("WORKBENCH_QUICK") == "1" else full


def check(answer: Any, is_right: Callable[[Any], Any], hint: str) -> None:
    """An exercise that is still `...` lets the notebook run on. A wrong answer stops it."""
    if answer is ...:
        print("Not answered yet. Replace the ... above, and run both cells again.")
    elif is_right(answer):
        print("Correct.")
    else:
        raise WrongAnswer(hint)
