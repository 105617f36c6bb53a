"""benchdnn's batch language: options that last until changed, includes, and descriptors."""

import itertools
import os
import re
import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from workbench.core import limits
from workbench.core.errors import Error, Unsupported, unknown
from workbench.core.files import read_text
from workbench.problems import options
from workbench.problems.listed import ListedProblem
from workbench.problems.matmul import Descriptor, build_graph, read_descriptor
from workbench.problems.tokens import Token, abridge, split_tokens

# Files that each include the next twice run away without a cycle, and need not list one problem.
MOST_INCLUDES = 10_000

_OTHER_DRIVERS = (
    *("binary", "bnorm", "brgemm", "concat", "conv", "deconv", "eltwise", "gnorm", "graph", "ip", "lnorm"),
    *("lrn", "pool", "prelu", "reduction", "reorder", "resampling", "rnn", "shuffle", "softmax", "sum"),
)
_IMAGE_OPTIONS = ("alg", "dir", "flags", "inplace", "mb", "tag")
_KNOWN = (*options.OPTIONS, "batch", "match", "reset", "matmul", *options.IGNORED)
_NO_EFFECT = re.compile(r"--matmul|-v[0-9]+")
# A repeated group that itself repeats or branches can take exponential time to miss.
_NESTED_REPEAT = re.compile(r"[*+?}|].*\)[*+{]")
_MOST_PATTERN = 1_000


class BatchReader:
    """Counts problems as it reads and makes them only at the end, so a runaway set is refused at once."""

    def __init__(self, most: int | None = None) -> None:
        self._most = most or limits.PROBLEMS_IN_SET
        self._settings: options.Settings = {}
        self._pattern: re.Pattern[str] | None = None
        self._listed: list[tuple[Descriptor, options.Settings, int]] = []
        self._count = 0
        self._unused: Token | None = None
        self._open: list[Path] = []
        self._folders: dict[Path, None] = {}
        self._includes = 0
        self._characters = 0

    def read(self, tokens: Iterable[Token]) -> None:
        for token in tokens:
            if token.text.startswith("--batch="):
                self.include(token.text.removeprefix("--batch="), token)
                continue
            try:
                if token.text.startswith("-"):
                    self._option(token)
                else:
                    self._descriptor(token.text)
            except Error as error:
                raise token.locate(error) from None

    def include(self, name: str, token: Token | None = None) -> None:
        try:
            path = self._find(name)
            text = self._load(path)
        except Error as error:
            raise (token.locate(error) if token else error) from None
        self._open.append(path)
        self._folders[path.parent] = None
        self.read(split_tokens(text, str(path)))
        self._open.pop()

    def finish(self) -> list[ListedProblem]:
        if self._unused and self._listed:
            late = Error("No descriptor follows this option, so it changes nothing. Options go first.")
            warnings.warn(str(self._unused.locate(late)), stacklevel=3)
        problems = []
        expanded: list[tuple[str, options.Choice]] = []
        previous: tuple[options.Settings, int] | None = None
        for descriptor, settings, count in self._listed:
            # Neighbours usually have the same settings, and then share their choices.
            if previous != (settings, count):
                chosen = itertools.islice(options.choices(settings), count)
                expanded, previous = [(options.format_choice(c), c) for c in chosen], (settings, count)
            for prefix, choice in expanded:
                build = partial(build_graph, descriptor, choice)
                problems.append(
                    ListedProblem(descriptor.name, descriptor.weight, prefix + descriptor.text, build)
                )
        return problems

    def _option(self, token: Token) -> None:
        flag, has_value, value = token.text.partition("=")
        name = flag.removeprefix("--")
        name = options.OLD_SPELLINGS.get(name, name)
        if name in options.IGNORED or _NO_EFFECT.fullmatch(token.text):
            return
        if name in _OTHER_DRIVERS:
            raise Unsupported(f"This selects the {name} driver, and only matmul problems can be read.")
        if name in _IMAGE_OPTIONS:
            raise Unsupported("This is an option of conv or bnorm, and only matmul problems can be read.")
        if name not in _KNOWN:
            raise unknown("option", flag, (f"--{known}" for known in _KNOWN))
        if token.text == "--reset":
            self._settings, self._pattern = {}, None
        elif name in ("reset", "matmul"):
            raise Error(f"{flag} takes no value.")
        elif not has_value:
            raise Error(f"Write the value straight after an equals sign: {flag}=VALUE.")
        elif name == "match":
            self._pattern = _compile(value) if value else None
        else:
            self._settings = options.with_option(self._settings, name, value)
            self._unused = token if value else self._unused

    def _descriptor(self, text: str) -> None:
        descriptor = read_descriptor(text)
        count = options.count_choices(self._settings)
        if pattern := self._pattern:
            # As in benchdnn, the first miss drops the rest of this descriptor's product.
            printed = (options.format_choice(choice) + text for choice in options.choices(self._settings))
            matching = itertools.takewhile(pattern.search, printed)
            if count <= self._most:
                count = sum(1 for _ in matching)
            elif not any(matching):
                count = 0
        self._count += count
        if self._count > self._most:
            raise Error(f"The set reaches {self._count:,} problems here, and the limit is {self._most:,}.")
        self._unused = None
        if count:
            self._listed.append((descriptor, self._settings, count))

    def _find(self, name: str) -> Path:
        given = Path(os.path.expanduser(name))
        # A pipe may be named by the user, but not by a file, where it could block for ever.
        exists = os.path.isfile if self._open else os.path.exists
        folders = dict.fromkeys([Path(), *(path.parent for path in self._open[-1:]), *self._folders])
        for folder in folders:
            if name and exists(folder / given):
                return folder / given
        places = ", ".join(map(str, dict.fromkeys(folder.absolute() for folder in folders)))
        raise Error(f"There is no file {abridge(name)}" + ("." if given.is_absolute() else f" in {places}."))

    def _load(self, path: Path) -> str:
        if any(os.path.samefile(path, earlier) for earlier in self._open):
            raise Error(f"The includes form a cycle: {' -> '.join(map(str, [*self._open, path]))}.")
        if len(self._open) > limits.INCLUDE_DEPTH:
            raise Error(f"Includes nest deeper than the limit of {limits.INCLUDE_DEPTH} levels.")
        self._includes += 1
        if self._includes > MOST_INCLUDES:
            raise Error(f"The set includes files more often than the limit of {MOST_INCLUDES:,} times.")
        text = read_text(path)
        self._characters += len(text)
        if self._characters > limits.TEXT_BYTES:
            raise Error(f"With its includes, the set is over the limit of {limits.TEXT_BYTES / 2**30:g} GiB.")
        return text


def _compile(pattern: str) -> re.Pattern[str]:
    if len(pattern) > _MOST_PATTERN:
        raise Error(f"A pattern has at most {_MOST_PATTERN:,} characters.")
    if _NESTED_REPEAT.search(pattern.partition("(")[2]):
        raise Error("A pattern cannot repeat a group that itself repeats or branches: it may never finish.")
    try:
        # A leading `.*` adds nothing to a search but quadratic time.
        return re.compile(re.sub(r"^\.\*(?![?+*{])", "", pattern))
    except (re.error, OverflowError, RecursionError) as error:
        raise Error(f"The pattern is not a regular expression: {error}.") from None
