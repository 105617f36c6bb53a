"""A user's function as it is at one moment, in a form that the measuring process can call."""

import importlib
import io
import linecache
import marshal
import operator
import pickle
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from workbench.core.callables.extensions import extension_recipe
from workbench.core.callables.reach import Reach, Unsendable, library_name
from workbench.core.callables.wrappers import recipe_for
from workbench.core.errors import Error

_REGISTRY_LOCK = threading.Lock()  # cloudpickle has one list of by-value modules for the whole process


class Portable:
    """Holds the user's code and data by value, as this process has them, and installed libraries by name.

    `what` names the function in errors, such as "verify". Store `fingerprint` in a history, and never this.
    """

    def __init__(self, function: Any, what: str) -> None:
        self.what, self._loaded = what, function
        reach, stream = Reach(), io.BytesIO()
        try:
            self.fingerprint = reach.digest(function)
            with _by_value(reach.own_modules):
                _Pickler(stream, reach).dump((function, reach.looked_up))
        except Unsendable as unsendable:
            path = ", which uses ".join(f"`{name}`" for name in unsendable.names) or "a value"
            raise Error(
                f"Cannot send {what} to the measuring process: it uses {path}, and a {unsendable.kind} "
                f"cannot be pickled ({unsendable.cause}). Create it inside the function, or at the top level "
                "of a module that the function imports."
            ) from None
        except Exception as error:  # pickling runs the objects' own code
            raise Error(f"Cannot send {what} to the measuring process: {error}") from error
        self.libraries, self.holds_gpu_arrays = frozenset(reach.libraries), reach.holds_gpu_arrays
        self._pickled = stream.getvalue()
        self.codes = reach.codes  # only in this process
        files = {code.co_filename for code in reach.codes}
        self._sources = {file: lines for file in files if (lines := linecache.getlines(file))}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_loaded": None, "codes": []}

    def load(self) -> Any:
        """The function itself in the process that it came from, and elsewhere a copy that is made once."""
        if self._loaded is None:
            # Tracebacks and JIT compilers read the source, and a notebook's cell is in no file.
            for file, lines in self._sources.items():
                linecache.cache[file] = sum(map(len, lines)), None, lines, file
            try:
                self._loaded, looked_up = pickle.loads(self._pickled)
            except Exception as error:
                raise Error(f"Cannot load {self.what} in the measuring process: {error!r}") from error
            for reader, values in looked_up.items():
                reader.__globals__.update(values)
        return self._loaded


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, reach: Reach) -> None:
        super().__init__(file)
        self._reach = reach

    def reducer_override(self, value: Any) -> Any:
        if origin := self._reach.imported.get(id(value)):
            return _import_from, origin
        if isinstance(value, CodeType):  # cloudpickle would drop the name of its file
            return marshal.loads, (marshal.dumps(value),)
        if recipe := extension_recipe(value) or (isinstance(value, ModuleType) and recipe_for(value)):
            return recipe
        if isinstance(value, ModuleType):
            if value not in self._reach.attributes:
                return importlib.import_module, (value.__name__,)
            # The rest of the module may be large or impossible to pickle.
            read = {name: vars(value)[name] for name in self._reach.attributes[value]}
            return ModuleType, (value.__name__,), read
        if library_name(value):  # a Triton function has such a name, and does not pickle by it
            is_plain = isinstance(value, type | FunctionType)
            return (
                super().reducer_override(value)
                if is_plain
                else (_import_from, (value.__module__, value.__qualname__))
            )
        return recipe_for(value) or super().reducer_override(value)


def _import_from(module: str, name: str) -> Any:
    return operator.attrgetter(name)(importlib.import_module(module))


@contextmanager
def _by_value(module_names: set[str]) -> Iterator[None]:
    """A file may have been edited since it was imported, and another machine may not have it."""
    with _REGISTRY_LOCK:
        added = [sys.modules[name] for name in module_names - cloudpickle.list_registry_pickle_by_value()]
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)
