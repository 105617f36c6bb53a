"""The Model tab's state: what it takes from the notebook, and what it has run."""

import keyword
import sys
from collections import UserDict
from dataclasses import dataclass
from typing import Any

from IPython.core.getipython import get_ipython

from workbench.core.errors import Error
from workbench.models.record import ModelRecord
from workbench.models.tuned_model import TunedModel


@dataclass(frozen=True, eq=False)
class GivenModel:
    """The arguments of `wb.Workbench`."""

    model: Any = None
    inputs: Any = None

    def __post_init__(self) -> None:
        if self.model is not None and not _is_torch(self.model, "Module"):
            raise Error(f"model must be a torch.nn.Module, not {type(self.model).__name__}.")


@dataclass(eq=False)
class ModelRun:
    """A profile or a tuning. Its thread fills it in."""

    python: str  # makes `record`
    is_tuning: bool
    record: ModelRecord | None = None
    tuned: TunedModel | None = None
    interrupted: bool = False


def notebook_names() -> dict[str, Any]:
    """The notebook's own variables, or a script's."""
    shell = get_ipython()
    return shell.user_ns if shell else vars(sys.modules["__main__"])


def modules_in_notebook() -> dict[str, str]:
    """Their names, by the words for a menu."""
    return {
        f"{name}: {type(value).__name__}": name for name, value in _public() if _is_torch(value, "Module")
    }


def inputs_in_notebook() -> dict[str, str]:
    """Likewise for tensors, and for the tuples and dicts of arguments that start with one."""
    found = {}
    for name, value in _public():
        if _is_torch(value, "Tensor") and not value.is_nested:
            shape, dtype = "×".join(map(str, value.shape)), str(value.dtype).removeprefix("torch.")
            found[f"{name}: {shape} {dtype}, {value.device}"] = name
        elif issubclass(type(value), tuple | list | dict | UserDict):
            first = next(iter(value.values() if isinstance(value, dict | UserDict) else value), None)
            if _is_torch(first, "Tensor"):
                found[f"{name}: {type(value).__name__} of {len(value)}"] = name
    return found


def name_in_notebook(value: Any) -> str | None:
    return next((name for name, each in _public() if each is value), None)


def evaluate(label: str, expression: str) -> Any:
    """In a copy of the notebook's names, so that it binds none of them."""
    import torch

    names = {"torch": torch} | notebook_names()
    try:
        return eval(expression, names)
    except Exception as error:  # the user's own code
        raise Error(f"{label}: {expression} raised {type(error).__name__}: {error}") from None


def put_in_notebook(name: str, tuned: TunedModel) -> None:
    names = notebook_names()
    if not name.isidentifier() or keyword.iskeyword(name):
        raise Error(f"{name!r} cannot be the name of a variable.")
    if name in names and not isinstance(names[name], TunedModel):
        raise Error(f"The notebook's {name} is a {type(names[name]).__name__}. Choose another name.")
    names[name] = tuned


def _public() -> list[tuple[str, Any]]:
    if "torch" not in sys.modules:
        return []
    return [(name, value) for name, value in notebook_names().copy().items() if name[:1] not in ("_", "")]


def _is_torch(value: Any, kind: str) -> bool:
    """By its classes' names, since another thread may be halfway through importing PyTorch."""
    return any(each.__name__ == kind and each.__module__.startswith("torch") for each in type(value).__mro__)
