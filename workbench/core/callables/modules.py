"""Tells installed libraries, known by version, from the user's own modules, known by content."""

import functools
import importlib.machinery
import importlib.metadata
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType

from workbench.core.callables import bytecode

# These are libraries even where they are built and imported in a checkout.
_LIBRARIES = frozenset({"workbench", "numpy", "torch", "triton", "cupy", "jax", "numba"})


def is_library(module_name: str | None) -> bool:
    package = (module_name or "__main__").partition(".")[0]
    if package in _LIBRARIES or package in sys.builtin_module_names:
        return True
    spec = None if package == "__main__" else _find_spec(package)
    if spec is None:
        return False
    places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
    return spec.origin == "frozen" or any(_is_installed(package, Path(str(place))) for place in places)


def version_of(module_name: str) -> str:
    """Of the library that a module is part of, whether or not that has been imported."""
    package = module_name.partition(".")[0]
    return "" if package == "workbench" or package in sys.stdlib_module_names else _version(package)


def file_of(module_name: str) -> Path | None:
    spec = _find_spec(module_name)
    return Path(spec.origin) if spec and spec.origin and spec.has_location else None


def imported_by(code: CodeType, package: str | None) -> Iterator[str]:
    """The modules that the code's import statements may load, with their parents."""
    for level, module, names in bytecode.imports(code):
        if level and not package:
            continue
        parts = importlib.util.resolve_name("." * level + module, package).split(".")
        yield from (".".join(parts[: count + 1]) for count in range(len(parts)))
        yield from (".".join([*parts, name]) for name in names)


def _find_spec(module_name: str) -> importlib.machinery.ModuleSpec | None:
    """Unlike `importlib.util.find_spec`, this never imports the module's parents."""
    if module_name in sys.modules:
        return getattr(sys.modules[module_name], "__spec__", None)
    parent_name = module_name.rpartition(".")[0]
    if not parent_name:
        return importlib.util.find_spec(module_name)
    folders = getattr(_find_spec(parent_name), "submodule_search_locations", None)
    return importlib.machinery.PathFinder.find_spec(module_name, list(folders)) if folders else None


@functools.cache
def _is_installed(package: str, place: Path) -> bool:
    if {"site-packages", "dist-packages"} & set(place.parts) or place.is_relative_to(
        sysconfig.get_path("stdlib")
    ):
        return True
    # `pip install --target` leaves its records beside the package. An editable install leaves them elsewhere.
    folder = place.parents[1] if place.stem == "__init__" else place.parent
    return any(folder.glob("*.dist-info")) and package in _distributions()


@functools.cache
def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        names = _distributions().get(package, ())  # it is installed under another name, such as cupy-cuda13x
        return " ".join(sorted(set(map(importlib.metadata.version, names))))


@functools.cache
def _distributions() -> Mapping[str, list[str]]:
    return importlib.metadata.packages_distributions()
