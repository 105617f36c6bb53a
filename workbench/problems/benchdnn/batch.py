"""benchdnn's batch language: options that last until changed, includes, and descriptors."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote_plus, unquote_plus

from workbench.core import limits
from workbench.core.errors import Error, Unsupported, unknown
from workbench.core.files import decode, is_blank, read_bytes
from workbench.problems.benchdnn import options
from workbench.problems.benchdnn.attention import Attention
from workbench.problems.benchdnn.bnorm import Bnorm
from workbench.problems.benchdnn.conv import Conv
from workbench.problems.benchdnn.drivers import (
    OTHER_DRIVERS,
    Descriptor,
    Entry,
    driver_of_file,
    read_descriptor,
)
from workbench.problems.benchdnn.tokens import Token, abridge, split_tokens
from workbench.problems.listed import UNSUPPORTED, ListedProblem
from workbench.problems.readers.formats import (
    check_descriptor_count,
    foreign_entries,
    holds_problems,
    is_program,
)
from workbench.problems.readers.shell import without_shell
from workbench.problems.readers.source import Source
from workbench.problems.readers.tables.header import HINT
from workbench.problems.readers.tables.workbook import is_workbook, read_sheets

# If each file includes the next twice, the work grows exponentially with no cycle and no problem listed.
MOST_INCLUDES = 10_000

_KNOWN = (*options.OPTIONS, "batch", "match", "reset", *options.ORDERS, *sorted(options.IGNORED))
# A repeated group that itself repeats or branches can take exponential time to fail to match.
_NESTED_REPEAT = re.compile(r"[*+?}|].*\)[*+{]")
_MOST_PATTERN = 1_000


class BatchReader:
    """Counts problems as it reads and makes them only at the end, so a runaway set is refused at once."""

    def __init__(self, most: int | None = None) -> None:
        self.warnings: list[str] = []
        self._most = most or limits.PROBLEMS_IN_SET
        self._settings: options.Settings = {}
        self._pattern: re.Pattern[str] | None = None
        self._driver: str | None = None
        self._likely_driver: str | None = None
        self._listed: list[tuple[Descriptor, options.Settings, int, str | None]] = []
        self._shared: dict[object, options.Settings] = {}
        self._count = 0
        self._reason: str | None = None  # why the next descriptor cannot be run
        self._unused: Token | None = None
        self._open: list[Path] = []
        self._identities: dict[Path, tuple[int, int]] = {}
        self._folders: dict[Path, None] = {}
        self._includes = 0
        self._bytes = 0

    def read_source(self, source: Source) -> None:
        """Reads any format. The options so far apply to a table too, unless its columns say otherwise."""
        entries = foreign_entries(source, self._settings.get("dt", ("f32",)))
        if entries is None:
            text = without_shell(source.text)
            if self._pattern is None:
                check_descriptor_count(text, source.name, self._most)
            self.read(split_tokens(text, source.name))
            return
        for token, entry in entries:
            try:
                self.add(entry)
            except Error as error:
                raise token.locate(error) from None
        self.warnings += source.warnings()

    def read(self, tokens: Iterable[Token]) -> None:
        for token in tokens:
            text = token.text
            if text.startswith("--batch="):
                self.include(text.removeprefix("--batch="), token)
                continue
            try:
                if text.startswith(UNSUPPORTED):
                    self._reason = unquote_plus(text.removeprefix(UNSUPPORTED))
                elif text.startswith("-"):
                    self._option(token)
                elif text.endswith(("benchdnn", ".exe")) and is_program(text):  # a pasted command line
                    self._settings, self._pattern, self._driver = {}, None, None
                elif text:
                    descriptor = read_descriptor(text, self._settings, self._driver, self._likely_driver)
                    self._list(descriptor, self._settings, self._reason)
                    self._reason = None
            except Error as error:
                raise token.locate(error) from None

    def include(self, name: str, token: Token | None = None) -> None:
        try:
            path = self._find(name)
            sources = self._load(path)
        except Error as error:
            raise (token.locate(error) if token else error) from None
        if not self._open:  # a conv suite may well borrow another driver's shapes
            self._likely_driver = driver_of_file(path)
        self._open.append(path)
        self._folders[path.parent] = None
        for source in sources:
            self.read_source(source)
        self._open.pop()

    def add(self, entry: Entry) -> None:
        settings = options.overridden(self._settings, entry.settings)
        if entry.descriptor.driver == "conv":  # benchdnn's default, FWD_B, would add a bias
            settings = {"dir": ("FWD_D",), **settings}
        self._list(entry.descriptor, settings, entry.reason)

    def finish(self) -> list[ListedProblem]:
        if self._unused and self._listed:
            late = Error("No descriptor follows this option, so it changes nothing. Options go first.")
            self.warnings.append(str(self._unused.locate(late)))
        problems = []
        expansions: dict[tuple[int, str, int], list[tuple[str, options.Choice]]] = {}
        for descriptor, settings, count, reason in self._listed:
            driver, label = descriptor.driver, descriptor.label
            if (expanded := expansions.get((id(settings), driver, count))) is None:
                expanded = expansions[id(settings), driver, count] = list(
                    itertools.islice(_expand(settings, driver), count)
                )
            own_sizes = descriptor.sizes
            mark = f"{UNSUPPORTED}{quote_plus(reason)} " if reason else ""
            for prefix, choice in expanded:
                sized = _with_batch_size(descriptor, choice) if "mb" in choice else descriptor
                sizes = own_sizes if sized is descriptor else sized.sizes
                build = partial(_refuse, reason) if reason else partial(type(sized).graph, sized, choice)  # type: ignore[arg-type]
                text = prefix + mark + sizes + label.suffix
                problems.append(ListedProblem(label.name or sizes, label.weight, text, build, driver))
        return problems

    def _option(self, token: Token) -> None:
        name, values = _read_option(token.text)
        if name in options.OPTIONS:
            self._settings = options.overridden(self._settings, {name: values})
            self._unused = self._unused if token.text.endswith("=") else token
        elif name == "reset":
            self._settings, self._pattern = {}, None
        elif name == "match":
            self._pattern = _compile(values[0]) if values[0] else None
        elif name in options.ORDERS:
            if self._driver not in (None, name):  # each driver has options of its own
                self._settings, self._pattern = {}, None
            self._driver = name

    def _list(self, descriptor: Descriptor, settings: options.Settings, reason: str | None = None) -> None:
        count = options.count_choices(settings, descriptor.driver)
        if pattern := self._pattern:
            # As in benchdnn, the first miss drops the rest of this descriptor's product.
            printed = (
                prefix + _with_batch_size(descriptor, choice).sizes + descriptor.label.suffix
                for prefix, choice in _expand(settings, descriptor.driver)
            )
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
            # Generated files repeat a few settings on every line. Equal ones share their memory and choices.
            if not self._listed or settings is not self._listed[-1][1]:
                settings = self._shared.setdefault(tuple(settings.items()), settings)
            self._listed.append((descriptor, settings, count, reason))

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

    def _load(self, path: Path) -> list[Source]:
        status = os.stat(path)
        identity = self._identities[path] = (status.st_dev, status.st_ino)
        if identity in map(self._identities.get, self._open):
            raise Error(f"The includes form a cycle: {' -> '.join(map(str, [*self._open, path]))}.")
        if len(self._open) > limits.INCLUDE_DEPTH:
            raise Error(f"Includes nest deeper than the limit of {limits.INCLUDE_DEPTH} levels.")
        self._includes += 1
        if self._includes > MOST_INCLUDES:
            raise Error(f"The set includes files more often than the limit of {MOST_INCLUDES:,} times.")
        content = read_bytes(path)
        self._bytes += len(content)
        if self._bytes > limits.TEXT_BYTES:
            raise Error(f"With its includes, the set is over the limit of {limits.TEXT_BYTES / 2**30:g} GiB.")
        if is_workbook(content):
            return self._tables_among(read_sheets(content, str(path)), path)
        text = decode(content, path)
        if is_blank(text) and not self._open:  # a suite may include a file that is empty for now
            raise Error(f"{path} is empty, so it lists no problem.")
        return [Source(str(path), text)]

    def _tables_among(self, sheets: list[Source], path: Path) -> list[Source]:
        if not sheets:
            raise Error(f"{path} is empty.")
        tables = [sheet for sheet in sheets if holds_problems(sheet.text)]
        if not tables:
            raise Error(f"{path} has no sheet of problems. {HINT}")
        others = (sheet.name for sheet in sheets if sheet not in tables)
        self.warnings += [f"{name} has no header with m, n and k, and was left out." for name in others]
        return tables


def _compile(pattern: str) -> re.Pattern[str]:
    if len(pattern) > _MOST_PATTERN:
        raise Error(f"A pattern has at most {_MOST_PATTERN:,} characters.")
    if _NESTED_REPEAT.search(pattern.partition("(")[2]):
        raise Error("A pattern cannot repeat a group that itself repeats or branches: it may never finish.")
    try:
        # A leading `.*` does not change what a search matches, and makes it take quadratic time.
        return re.compile(re.sub(r"^\.\*(?![?+*{])", "", pattern))
    except (re.error, OverflowError, RecursionError) as error:
        raise Error(f"The pattern is not a regular expression: {error}.") from None


@lru_cache(maxsize=4096)
def _read_option(text: str) -> tuple[str, tuple[str, ...]]:
    """Its name, and its checked values."""
    flag, has_value, value = text.partition("=")
    name = flag.removeprefix("--")
    name = options.OLD_SPELLINGS.get(name, name)
    if name in options.IGNORED or re.fullmatch("-v[0-9]+", text):
        return "", ()
    if name in OTHER_DRIVERS:
        raise Unsupported(
            f"This selects the {name} driver, and only matmul, conv and bnorm problems can be read."
        )
    if name not in _KNOWN:
        raise unknown("option", flag, (f"--{known}" for known in _KNOWN))
    if name == "reset" or name in options.ORDERS:
        if has_value:
            raise Error(f"{flag} takes no value.")
        return name, ()
    if not has_value:
        raise Error(f"Write the value straight after an equals sign: {flag}=VALUE.")
    return name, (value,) if name == "match" else options.read_list(name, value)


def _expand(settings: options.Settings, driver: str) -> Iterator[tuple[str, options.Choice]]:
    return ((options.format_choice(choice, driver), choice) for choice in options.choices(settings, driver))


def _with_batch_size(descriptor: Descriptor, choice: options.Choice) -> Descriptor:
    if not isinstance(descriptor, Attention | Bnorm | Conv) or "mb" not in choice:
        return descriptor
    return descriptor._replace(mb=int(choice["mb"]))


def _refuse(reason: str) -> NoReturn:
    raise Unsupported(reason)
