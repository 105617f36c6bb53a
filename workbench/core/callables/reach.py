"""Walks everything that a function calls or reads, to fingerprint it and learn what must travel with it."""

import sys
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from workbench.core.callables import bytecode, modules
from workbench.core.callables.bytecode import Attributes
from workbench.core.callables.extensions import extension_recipe
from workbench.core.callables.wrappers import Unfingerprinted, recipe_for
from workbench.core.files import digest

_PLAIN = (type(None), type(...), type(NotImplemented), bool, int, float, complex, str)
# What Python keeps in a class for its own use, or to say where and how the class was written.
_CLASS_RECORDS = frozenset(
    {"__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "__slotnames__", "_abc_impl"}
    | {"__annotations__", "__annotate_func__", "__annotations_cache__", "__dataclass_fields__"}
)


class Unsendable(Exception):
    def __init__(self, value: Any, cause: Exception) -> None:
        self.kind, self.cause = type(value).__name__, cause
        self.names: list[str] = []  # the variables that lead to the value, outermost first


class Reach:
    """A value's digest depends on its content alone: never on an address, a path or a set's order."""

    def __init__(self) -> None:
        self.own_modules: set[str] = set()  # the user's modules whose functions and classes were reached
        self.attributes: dict[ModuleType, set[str]] = {}  # what is read of each of the user's modules
        self.imported: dict[int, tuple[str, str]] = {}  # by id: the module and name of what cannot be pickled
        self.looked_up: dict[
            FunctionType, dict[str, Any]
        ] = {}  # globals that a function reads without naming
        self.codes: list[CodeType] = []  # of the user's functions, in the order that they were reached
        self.libraries: set[str] = set()  # the packages that it names
        self.holds_gpu_arrays = False
        self._digests: dict[Any, str] = {}
        self._kept: list[Any] = []  # so that no id is used twice

    def digest(self, value: Any) -> str:
        kind = type(value)
        if kind in _PLAIN:
            return repr(value)
        if kind is Unfingerprinted:
            return ""
        if kind in (bytes, bytearray):
            return digest(kind.__name__, value)
        self._kept.append(value)
        try:
            return self._once(id(value), lambda: self._parts(value))
        except Unsendable:
            if not (origin := _exported_as(value)):
                raise
        self.imported[id(value)] = origin
        return digest(*origin, self._on_disk(origin[0]))

    def _once(self, key: Any, parts: Callable[[], Iterable[str]]) -> str:
        if key not in self._digests:
            self._digests[key] = f"cycle {len(self._digests)}"
            try:
                self._digests[key] = digest(*parts())
            except Unsendable:
                del self._digests[key]
                raise
        return self._digests[key]

    def _parts(self, value: Any) -> Iterable[str]:
        kind = type(value)
        if kind in (tuple, list):
            return [kind.__name__, *map(self.digest, value)]
        if kind is dict:
            return ["dict", *(self.digest(part) for item in value.items() for part in item)]
        if kind in (set, frozenset):
            return ["set", *sorted(map(self.digest, sorted(value, key=_rough_order)))]
        if kind is CodeType:
            return map(self.digest, bytecode.behaviour(value))
        if isinstance(value, ModuleType):
            return [self._module(value, {()})]
        if name := library_name(value):
            return [name, self._on_disk(value.__module__)]
        if recipe := recipe_for(value) or extension_recipe(value):
            return [self.digest(recipe)]
        if kind is FunctionType:
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        self.holds_gpu_arrays |= hasattr(kind, "__cuda_array_interface__") and getattr(value, "is_cuda", True)
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor) and not value.is_meta:
            # Its pickle holds its storage's address.
            if value.layout != torch.strided:
                self.holds_gpu_arrays |= value.is_cuda
                listed = value.detach().to_sparse_coo().coalesce()
                return [f"{value.layout} {value.shape}", self.digest([listed.indices(), listed.values()])]
            dense = torch.empty(value.shape, dtype=value.dtype, device="cpu").copy_(value.detach())
            content = dense.view(-1).view(torch.uint8).numpy()
            self.libraries.add("torch")
            return [f"{value.dtype} {value.shape} {value.stride()} {value.device.type}", digest(content.data)]
        return self._instance(value)

    def _function(self, function: FunctionType) -> Iterable[str]:
        code, namespace = function.__code__, function.__globals__
        home = namespace.get("__name__")
        self._note_module(function.__module__)
        yield self.digest([code, function.__defaults__, function.__kwdefaults__, vars(function)])
        cells = bytecode.cells_read(code)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                content = cell.cell_contents
            except ValueError:  # it is not assigned yet
                continue
            yield self._variable(None, name, content, cells.get(name, {()}))
        if home and modules.is_library(home):  # a decorator's wrapper, whose closure has the user's function
            yield self._on_disk(home)
            return
        self.codes.append(code)
        read = bytecode.globals_read(code)
        if "globals" in read:  # it looks functions up by a name that it builds, as in globals()[way]
            looked_up = {name: value for name, value in namespace.items() if _is_defined_in(value, namespace)}
            self.looked_up[function] = looked_up
            read |= {name: {()} for name in sorted(looked_up)}
        for name, uses in read.items():
            if name in namespace:
                yield self._variable(home, name, namespace[name], uses)
        yield from map(self._on_disk, modules.imported_by(code, namespace.get("__package__")))

    def _class(self, kind: type) -> Iterable[str]:
        self._note_module(kind.__module__)
        yield self.digest([kind.__name__, kind.__bases__])
        for name, member in sorted(vars(kind).items()):
            if name not in _CLASS_RECORDS:
                yield self._variable(None, name, member, {()})

    def _instance(self, value: Any) -> Iterable[str]:
        try:
            reduce = cloudpickle.Pickler.dispatch_table.get(type(value))
            recipe = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception as error:  # pickling runs the object's own code
            raise Unsendable(value, error) from error
        if isinstance(recipe, str):  # the name of a global, such as a ufunc or an extension's function
            return [recipe, self._on_disk(getattr(value, "__module__", None) or type(value).__module__)]
        items = [list(iterator or ()) for iterator in recipe[3:5]]
        return [self.digest([*recipe[:3], *items])]

    def _variable(self, home: str | None, name: str, value: Any, uses: set[Attributes]) -> str:
        try:
            return digest(
                name, self._module(value, uses) if isinstance(value, ModuleType) else self.digest(value)
            )
        except Unsendable as unsendable:
            if home in (None, "__main__") or not modules.file_of(home):
                unsendable.names.insert(0, name)
                raise
        # A lock or a loaded library is made again by importing the module that holds it.
        self.imported[id(value)] = home, name
        return digest(name, self._on_disk(home))

    def _module(self, module: ModuleType, uses: set[Attributes]) -> str:
        if recipe := extension_recipe(module):
            return self.digest(recipe)
        name, file = module.__name__, vars(module).get("__file__") or ".py"
        if modules.is_library(name) or not file.endswith(".py"):
            return digest(name, self._on_disk(name))
        namespace = vars(module)
        if () in uses or ("__dict__",) in uses:  # it is passed on whole, as to getattr
            uses = {(each,) for each in namespace if not each.startswith("__")}
        wanted = sorted({use[0] for use in uses} & namespace.keys())
        self.attributes.setdefault(module, set()).update(wanted)
        return self._once(
            (id(module), frozenset(uses)),
            lambda: (
                self._variable(name, each, namespace[each], {use[1:] for use in uses if use[0] == each})
                for each in wanted
            ),
        )

    def _on_disk(self, module_name: str) -> str:
        """A module that the other process will import for itself."""
        if modules.is_library(module_name):
            self.libraries.add(module_name.partition(".")[0])
            return modules.version_of(module_name)
        return self._once(module_name, lambda: self._file(module_name))

    def _file(self, module_name: str) -> Iterable[str]:
        file = modules.file_of(module_name)
        if file is None or not file.is_file():
            return
        content = file.read_bytes()
        try:
            code = compile(content, file, "exec", dont_inherit=True, optimize=2)
        except (SyntaxError, ValueError):  # a compiled extension, or a file that will fail to import
            yield digest(content)
            return
        yield self.digest(code)
        package = module_name if file.stem == "__init__" else module_name.rpartition(".")[0]
        yield from map(self._on_disk, modules.imported_by(code, package))

    def _note_module(self, name: str | None) -> None:
        if name and name != "__main__" and name in sys.modules and not modules.is_library(name):
            self.own_modules.add(name)


def library_name(value: Any) -> str | None:
    """The full name of a library's function or class, if another process can import it by that name."""
    if not callable(value):
        return None
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not (isinstance(module, str) and isinstance(name, str) and modules.is_library(module)):
        return None
    if type(value).__module__.startswith("triton.") and not module.startswith("triton."):
        return None  # sent whole, a library's Triton kernel compiles without importing it, or its PyTorch
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return (
        f"{module}.{name}" if found is value or (module == "builtins" and isinstance(value, type)) else None
    )


def _exported_as(value: Any) -> tuple[str, str] | None:
    """For a library's compiled function or class that does not know its own name, such as `SDPBackend`."""
    if not callable(value) or isinstance(value, FunctionType):
        return None
    places = (
        (module_name, name)
        for module_name, module in list(sys.modules.items())
        if type(module) is ModuleType
        for name, each in list(vars(module).items())
        if each is value and modules.is_library(module_name)
    )
    # The module that declares it is always imported, and others only in some sessions.
    home = getattr(value, "__module__", None)
    return min(places, key=lambda place: (place[0] != home, place), default=None)


def _is_defined_in(value: Any, namespace: dict[str, Any]) -> bool:
    return isinstance(value, FunctionType) and value.__globals__ is namespace


def _rough_order(value: Any) -> str:
    return repr(value) if type(value) in _PLAIN else getattr(value, "__qualname__", type(value).__name__)
