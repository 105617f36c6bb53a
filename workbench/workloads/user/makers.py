"""Arguments that follow a knob. Each is given as a function, which makes it for a config."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from workbench.core.callables.portable import Portable
from workbench.core.errors import Error
from workbench.core.files import digest
from workbench.space.knobs import Config
from workbench.space.rules import call_with_names
from workbench.workloads.user.layout import Layout
from workbench.workloads.user.libraries import host_arguments


@dataclass(frozen=True)
class Makers:
    arguments: Mapping[str, Portable]
    expect: Portable | None  # set if the expected results follow a knob, or one of these arguments
    numbers: Mapping[str, Any]  # the arguments that are the same numbers for all configs
    first: Config  # the first legal config

    @cached_property
    def fingerprint(self) -> str:
        return digest(*(f"{name}={maker.fingerprint}" for name, maker in self._functions.items()))

    @cached_property
    def reads(self) -> dict[str, list[str]]:
        """The names that each function takes."""
        return {name: required_names(maker.load()) for name, maker in self._functions.items()}

    def setting(self, config: Config) -> dict[str, Any]:
        """The knobs that decide what is made. Any that the config lacks are the first config's."""
        read = {name for names in self.reads.values() for name in names}
        return {id: config.get(id, usual) for id, usual in self.first.items() if id in read}

    def make(self, config: Config) -> tuple[dict[str, Any], dict[str, Layout]]:
        functions = {name: maker.load() for name, maker in self.arguments.items()}
        return host_arguments(call_makers(functions, {**self.numbers, **self.setting(config)}))

    @property
    def _functions(self) -> dict[str, Portable]:
        return {**self.arguments, **({"expect=": self.expect} if self.expect else {})}


def required_names(function: Callable[..., Any]) -> list[str]:
    """Its parameters that have no default. There are none if it does not say, as a built-in may not."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        each.name
        for each in parameters
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def names_any(value: Any, names: Collection[str]) -> bool:
    """Whether it is a function that must be given one of these."""
    return callable(value) and any(name in names for name in required_names(value))


def call_makers(functions: Mapping[str, Callable[..., Any]], values: Mapping[str, Any]) -> dict[str, Any]:
    made = {}
    for name, function in functions.items():
        wanted = required_names(function)
        if strays := [each for each in wanted if each not in values]:
            raise Error(
                f"The function that makes {name!r} names {strays[0]!r}. It may name only knobs, and "
                "arguments that are the same number for every config."
            )
        try:
            made[name] = call_with_names(function, {each: values[each] for each in wanted})
        except Error as error:
            raise Error(f"Cannot make the argument {name!r}: {error}") from error.__cause__
    return made
