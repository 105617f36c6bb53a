"""Keeps a button from replacing a file unasked."""

from pathlib import Path


class Overwrites:
    def __init__(self) -> None:
        self._allowed: set[Path] = set()

    def allow(self, path: Path) -> None:
        self._allowed.add(path)

    def warning(self, path: Path, button: str) -> str | None:
        """Given once for a file that the panel has not read or written. A second press then goes through."""
        is_foreign = path.is_file() and path not in self._allowed
        self.allow(path)
        return f"{path} exists. Press {button} again to replace it." if is_foreign else None
