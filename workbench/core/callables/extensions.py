"""Extension modules that were loaded from a file outside the import path, as by PyTorch's `load_inline`."""

import functools
import gc
import importlib
import importlib.machinery
import importlib.util
from pathlib import Path
from types import BuiltinFunctionType, ModuleType
from typing import Any

from workbench.core.callables import modules
from workbench.core.callables.wrappers import Recipe, Unfingerprinted
from workbench.core.files import digest


def extension_recipe(value: Any) -> Recipe | None:
    """For such a module or one of its functions. Its fingerprint is that of the file's content."""
    if isinstance(value, BuiltinFunctionType):
        owner = _module_of(value)
        return (getattr, (owner, value.__name__)) if extension_recipe(owner) else None
    file = vars(value).get("__file__") if type(value) is ModuleType else None
    if not (isinstance(file, str) and file.endswith(tuple(importlib.machinery.EXTENSION_SUFFIXES))):
        return None
    name = value.__name__
    if "." in name or modules.is_library(name) or not Path(file).is_file():
        return None
    if (found := importlib.machinery.PathFinder.find_spec(name)) and found.origin == file:
        return None
    content = Path(file).read_bytes()
    return _load, (name, Unfingerprinted(file), digest(content), b"libc10.so" in content)


def _module_of(function: BuiltinFunctionType) -> ModuleType | None:
    """pybind11's functions know only its name, and it need not be in `sys.modules`."""
    if type(function.__self__) is ModuleType:
        return function.__self__
    if not isinstance(name := function.__module__, str) or modules.is_library(name):
        return None
    loaded = (each for each in gc.get_objects() if type(each) is ModuleType)
    return next(
        (
            each
            for each in loaded
            if vars(each).get(function.__name__) is function and vars(each).get("__name__") == name
        ),
        None,
    )


@functools.cache
def _load(name: str, file: str, _content: str, needs_torch: bool) -> ModuleType:
    if needs_torch:  # the loader finds PyTorch's libraries only if they are already loaded
        importlib.import_module("torch")
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
