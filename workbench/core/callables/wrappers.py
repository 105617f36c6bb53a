"""How to rebuild the objects that libraries wrap round a user's function, where pickle cannot.

A recipe is what `__reduce__` would return. It leaves out caches, so a call does not change the fingerprint.
"""

import functools
from collections.abc import Callable
from typing import Any

Recipe = tuple[Any, ...]


def recipe_for(value: Any) -> Recipe | None:
    # By name, so that no library is imported to ask.
    for kind in type(value).__mro__:
        if make := _RECIPES.get(f"{kind.__module__}.{kind.__qualname__}"):
            return make(value)
    return None


def _decorate(decorator: Callable[..., Any], options: dict[str, Any], function: Any) -> Any:
    return decorator(**options)(function)


_RECIPES: dict[str, Callable[[Any], Recipe | None]] = {
    "functools._lru_cache_wrapper": lambda cached: (
        _decorate,
        (functools.lru_cache, cached.cache_parameters(), cached.__wrapped__),
    ),
    "functools.cached_property": lambda cached: (type(cached), (cached.func,), {"attrname": cached.attrname}),
}
