"""A function's problem, which besides its arguments has the results that are returned."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from workbench.core.callables.portable import Portable
from workbench.core.errors import Error
from workbench.core.files import digest
from workbench.workloads.user.calls.returned import named_results
from workbench.workloads.user.expectations import expected_arrays
from workbench.workloads.user.libraries import to_numpy
from workbench.workloads.user.problem import UserProblem


@dataclass(frozen=True, eq=False)
class FunctionProblem(UserProblem):
    expected_returns: Mapping[str, np.ndarray] = field(default_factory=dict)
    # The arguments that are neither arrays nor literals, such as a model or a list of tensors.
    objects: Mapping[str, Portable] = field(default_factory=dict)
    differentiated: tuple[str, ...] = ()  # the tensors that require gradients

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"arguments": {**self.arguments, **dict.fromkeys(self.objects)}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        loaded = {name: each.load() for name, each in state["objects"].items()}
        vars(self).update(state, arguments=state["arguments"] | loaded)

    def name_results(self, returned: Any) -> dict[str, Any]:
        """Results that are not in a dict take the names that `expect` or `outputs` has, in their order."""
        expected = self.checked if self.has_expect else self.poisoned
        return named_results(returned, [*self.expected_returns], expected)

    @cached_property
    def key(self) -> str:
        libraries = {layout.library for layout in self.layouts.values()} - {"numpy"}
        return " ".join([super().key, *sorted(libraries)])

    @cached_property
    def data_hash(self) -> str:
        inputs, _, written = super().data_hash.partition(":")
        objects = (each.fingerprint for each in self.objects.values())
        returned = (
            part
            for name, values in self.expected_returns.items()
            for part in (f"{name} {values.dtype} {values.shape}", values.tobytes())
        )
        return f"{digest(inputs, *objects)[:16]}:{digest(written, *returned)[:16]}"

    def _describe_argument(self, name: str, value: Any) -> str:
        return (
            f"<{type(value).__name__}>" if name in self.objects else super()._describe_argument(name, value)
        )

    def _expecting(self, results: Any) -> "FunctionProblem":
        if not (named := named_results(results, self.poisoned)):
            raise Error(
                f"expect must give arrays or numbers: one, a tuple or a dict. It gave {results!r:.80}."
            )
        written = {name: values for name, values in named.items() if name in self.arrays}
        returned = {name: np.array(to_numpy(name, v)) for name, v in named.items() if name not in written}
        expected = expected_arrays(written, self.arrays, ()) if written else {}
        checked = tuple(dict.fromkeys([*named, *(name for name in self.verified if name in self.poisoned)]))
        return replace(self, expected=expected, expected_returns=returned, checked=checked)
