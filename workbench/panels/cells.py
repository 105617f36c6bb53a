"""Notices that a cell was run again, which takes the Stop button of its earlier panel off the page."""

from collections.abc import Callable

from IPython.core.getipython import get_ipython

# For each cell: the request that last ran it, and what to call when another does.
_watched: dict[str, tuple[str, list[Callable[[], None]]]] = {}


def when_replaced(callback: Callable[[], None]) -> None:
    """Calls back when a later run of the current cell calls this too. Outside a notebook, never."""
    shell = get_ipython()
    request = shell.get_parent() if shell and hasattr(shell, "get_parent") else {}
    if not (cell := request.get("metadata", {}).get("cellId")):
        return
    run = request["header"]["msg_id"]
    last_run, callbacks = _watched.get(cell, (run, []))
    while last_run != run and callbacks:
        callbacks.pop()()
    _watched[cell] = (run, [*callbacks, callback])
