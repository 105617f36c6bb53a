"""The compiler's flags, some of which may follow the knobs."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from workbench.core.callables.portable import Portable
from workbench.core.errors import Error
from workbench.core.files import digest
from workbench.engines.sources import spell
from workbench.space.knobs import Config, Knob
from workbench.space.rules import Rule, call_with_names
from workbench.workloads.source.reading.includes import split_include_flags
from workbench.workloads.user.tunable import listed

_PLACEHOLDER = re.compile(r"\{(\w+)\}")

FlagRule = str | Callable[..., Any]  # a flag with `{KNOB}` in it, or a function of the knobs


@dataclass(frozen=True)
class Flags:
    fixed: tuple[str, ...]
    rules: tuple[FlagRule, ...] = ()

    def for_config(self, config: Config) -> tuple[str, ...]:
        words: list[str] = []
        for rule in self.rules:
            if callable(rule):
                words += (word for flag in listed(call_with_names(rule, config)) for word in _split(flag))
            else:
                # Quoted, so that only a knob's own value can split into several flags, or none.
                text = shlex.quote(rule) if re.search(r"[\s'\"\\]", rule) else rule
                words += _split(_PLACEHOLDER.sub(lambda found: spell(config.get(found[1], found[0])), text))
        if split_include_flags(words)[0]:
            raise Error("A folder of headers cannot follow a knob. Choose among headers with #if.")
        return (*self.fixed, *words)

    def samples(self, knobs: Sequence[Knob], first: Config) -> list[tuple[str, ...]]:
        """The flags with the last value of each knob that they read. A rule may refuse such a config."""
        read, found = self.names([knob.id for knob in knobs]), []
        for knob in (knob for knob in knobs if knob.id in read):
            with suppress(Error):
                found.append(self.for_config({**first, knob.id: knob.choices[-1]}))
        return found

    def names(self, knobs: Collection[str]) -> set[str]:
        """The knobs that they read."""
        read = (
            Rule(rule).names(knobs) if callable(rule) else _PLACEHOLDER.findall(rule) for rule in self.rules
        )
        return {name for names in read for name in names if name in knobs}

    def rule_hash(self) -> str | None:
        """None if no flag follows a knob."""
        parts = [Portable(rule, "flags").fingerprint if callable(rule) else rule for rule in self.rules]
        return digest(*self.fixed, *parts) if parts else None


def sort_flags(given: Any, knobs: Collection[str]) -> tuple[list[str], tuple[FlagRule, ...]]:
    """The words that are the same for every config, and the rules for the rest."""
    fixed: list[str] = []
    rules: list[FlagRule] = []
    for flag in listed(given):
        for word in [flag] if callable(flag) else _split(flag):
            if callable(word) or any(name in knobs for name in _PLACEHOLDER.findall(word)):
                rules.append(word)
            else:
                fixed.append(word)
    return fixed, tuple(rules)


def _split(flag: Any) -> Sequence[str]:
    try:
        return shlex.split(flag) if isinstance(flag, str) else [os.fspath(flag)]
    except (TypeError, ValueError) as error:
        raise Error(f"Cannot read the flag {flag!r}: {error}.") from None
