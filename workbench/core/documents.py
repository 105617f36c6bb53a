"""Reads the JSON files that users store, with errors that name the fault."""

import json
from typing import Any

from workbench.core.errors import Error

_KINDS = {str: "text", list: "a list", dict: "an object", int: "a whole number", float: "a number"}


def parse_json(text: str, what: str) -> Any:
    """`what` starts the error's sentence."""
    try:
        return json.loads(text)
    except (ValueError, TypeError, RecursionError) as error:
        raise Error(f"{what} must be JSON, and this is not: {error}.") from None


def field_of(entry: Any, key: str, kind: type, where: str) -> Any:
    """A whole number may stand for a float."""
    found = type(entry.get(key)) if isinstance(entry, dict) else None
    if found is not kind and (found, kind) != (int, float):
        raise Error(f"{where} needs the field {key!r}, as {_KINDS[kind]}.")
    return entry[key]
