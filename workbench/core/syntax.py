"""Parsing Python while other threads do."""

import ast
from contextlib import suppress
from typing import Any

_TRIES = 5


def parse(text: str, mode: str = "exec") -> Any:
    """As `ast.parse`, which in Python 3.11 may raise SystemError if another thread parses meanwhile.

    A lock would not help, since that thread may be IPython's or Triton's.
    """
    for _ in range(_TRIES - 1):
        with suppress(SystemError):
            return ast.parse(text, mode=mode)
    return ast.parse(text, mode=mode)
