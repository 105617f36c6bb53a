"""Running a function's cell again makes a new function, and whatever held the old one still does."""

import inspect
from typing import Any

from workbench.core.callables.portable import Portable
from workbench.core.cautions import warn
from workbench.core.errors import Error


class Definition:
    """Where a function is bound to its own name, if it is."""

    def __init__(self, decorated: Any, plain: Any) -> None:
        """`plain` is the same function without the decorators that do not set `__wrapped__`."""
        plain = inspect.unwrap(plain)
        self._function, self._name = decorated, getattr(plain, "__name__", "")
        namespace = getattr(plain, "__globals__", {})
        self._namespace = namespace if namespace.get(self._name) is decorated else {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_namespace": {}}

    def warn_if_replaced(self, holder: str) -> None:
        now = self._namespace.get(self._name, self._function)
        is_replaced = now is not self._function and type(now) is type(self._function)
        if is_replaced and _fingerprint(now) != _fingerprint(self._function):
            warn(
                f"{self._name} has been defined again, and this {holder} still has the older one. "
                f"Make the {holder} again to tune the new one."
            )


def _fingerprint(function: Any) -> str | None:
    try:
        return Portable(function, "the function").fingerprint
    except Error:
        return None
