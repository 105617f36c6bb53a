"""Where the user's data lives, and where the files that ship with the package are."""

import os
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent


def history_folder() -> Path:
    import platformdirs

    chosen = os.environ.get("WORKBENCH_HISTORY")
    return Path(chosen).expanduser() if chosen else platformdirs.user_data_path("workbench") / "history"


def cache_folder() -> Path:
    import platformdirs

    chosen = os.environ.get("WORKBENCH_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("workbench")


def shipped(name: str) -> Path:
    """`kernels`, `notebooks` or `data`: inside the package in a wheel, beside it in a checkout."""
    inside = _PACKAGE / name
    return inside if inside.is_dir() else _PACKAGE.parent / name


@cache
def kernel_text(path: str) -> str:
    return (shipped("kernels") / path).read_text(encoding="utf-8")
