"""What one config of a source declares, as plain data."""

from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.workloads.source.reading.parameters import Parameter


class Span(NamedTuple):
    file: str
    start: int
    end: int

    def overlaps(self, other: "Span") -> bool:
        return self.file == other.file and self.start < other.end and other.start < self.end


class TemplateParameter(NamedTuple):
    name: str
    is_type: bool
    default: str | None  # as the source writes it


@dataclass(frozen=True)
class Function:
    """A function that the source defines."""

    name: str  # with its namespaces
    file: str
    line: int
    is_kernel: bool
    parameters: tuple[Parameter, ...] | None  # None if the parser could not make them out
    template: tuple[TemplateParameter, ...] = ()
    is_exported: bool = True
    # Of the result and the parameters, spelt for a cast that picks it from its overloads.
    types: tuple[str, ...] = ()


class Item(NamedTuple):
    """A function, variable or type that is declared outside any function or class."""

    name: str
    span: Span
    is_variable: bool
    is_host_function: bool
    is_host_variable: bool = False  # and no constant, so device code cannot read it


class Declaration(NamedTuple):
    """A place that declares one of the names that were asked for."""

    name: str
    kind: str  # "constant", "integer constant", "type", "template parameter" or "other"
    span: Span  # of what gives a constant or a type its meaning, or else of the name
    spelling: str = ""  # what replaces the span to give it another meaning, with {} for that


@dataclass(frozen=True)
class Outline:
    functions: tuple[Function, ...] = ()
    items: tuple[Item, ...] = ()
    declarations: tuple[Declaration, ...] = ()
    instance: tuple[Parameter, ...] | None = None  # the parameters of the template's instance, if it is one
    skipped: tuple[Span, ...] = ()  # the branches and files that the preprocessor left out
    # Each header that a macro names and that the source's files lack, after the file that includes it.
    computed: tuple[tuple[str, str], ...] = ()
    errors: tuple[tuple[Span, str], ...] = field(default=(), repr=False)

    def is_active(self, file: str, offset: int) -> bool:
        return not any(span.file == file and span.start <= offset < span.end for span in self.skipped)
