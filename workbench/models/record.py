"""What tuning a model found, as versioned data. docs/models.md describes the format. It needs no PyTorch."""

import dataclasses
import json
import types
import typing
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from workbench.core.cautions import warn
from workbench.core.documents import parse_json
from workbench.core.errors import Error
from workbench.core.files import PathLike, read_text, write_atomically
from workbench.core.units import format_time
from workbench.history.exchange.bundle import Bundle
from workbench.history.store.model_files import MODEL_FILES, add_models, model_name
from workbench.space.knobs import config_json

if TYPE_CHECKING:
    import pandas as pd

VERSION = 1
UNTUNED = "It has not been tuned."
_LARGEST_NUMBER = 1e15

Contender = Literal["original", "inductor", "tuned"]
NAMES: dict[Contender, str] = {"original": "the original", "inductor": "torch.compile", "tuned": "tuned"}


@dataclass
class PartRecord:
    """All the layers that are one problem, or all the calls of an operation that is left to PyTorch."""

    operation: str
    layers: list[str]
    calls: int = 0  # in one call of the model
    problem: str | None = None
    runs_on: Literal["workbench", "pytorch"] = "pytorch"
    reason: str = UNTUNED
    pytorch_us: float | None = None
    workbench_us: float | None = None
    solver: str | None = None
    config: dict[str, int | float | str] | None = None


@dataclass
class Timing:
    """Of one call of the whole model."""

    contender: Contender
    called_us: float
    graph_us: float | None = None  # replayed from a CUDA graph


@dataclass
class ModelRecord:
    name: str
    device: str
    inputs: list[list[int]]  # the shapes of the example's tensors
    workbench_version: str
    torch_version: str
    chosen: Contender = "original"
    timings: list[Timing] = field(default_factory=list)
    parts: list[PartRecord] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    varying: list[list[int]] | None = None  # for each of the inputs, the axes that were marked as dynamic
    ranges: list[PartRecord] | None = None  # the problems that serve other sizes than the example's

    def __repr__(self) -> str:
        return self.summary()

    @property
    def problems(self) -> list[str]:
        return [each.problem for each in (*self.parts, *(self.ranges or ())) if each.problem]

    @property
    def times_us(self) -> dict[Contender, float]:
        """In CUDA graphs if the compiled models could be captured. Any other time is as called."""
        return {
            each.contender: each.graph_us if each.graph_us and self.is_timed_in_graphs else each.called_us
            for each in self.timings
        }

    @property
    def is_timed_in_graphs(self) -> bool:
        compiled = [each for each in self.timings if each.contender != "original"] or self.timings
        return bool(compiled) and all(each.graph_us for each in compiled)

    @property
    def is_host_bound(self) -> bool:
        """Whether the chosen model wins only in a CUDA graph."""
        called = {each.contender: each.called_us for each in self.timings}
        has_won = self.chosen != "original" and self.is_timed_in_graphs
        return has_won and called.get(self.chosen, 0) >= called.get("original", _LARGEST_NUMBER)

    @property
    def speedup(self) -> float:
        """Over the faster of the original and `torch.compile`, so 1 unless our kernels run."""
        times = self.times_us
        ours = times.pop("tuned", None)
        return min(times.values()) / ours if self.chosen == "tuned" and ours and times else 1.0

    def frame(self) -> "pd.DataFrame":
        import pandas as pd  # which loading a tuned model need not wait for

        rows = [
            (
                each.layers[0] if each.layers else "",
                each.operation,
                each.calls,
                each.runs_on,
                each.reason,
                each.pytorch_us,
                each.workbench_us if each.runs_on == "workbench" else each.pytorch_us,
                each.workbench_us,
                each.problem,
                each.solver,
                each.config and config_json(each.config),
                each.layers,
            )
            for each in sorted(self.parts, key=lambda each: -each.calls * (each.pytorch_us or 0))
        ]
        times = ["before_us", "after_us", "workbench_us"]
        columns = [
            "layer",
            "operation",
            "calls",
            "runs_on",
            "reason",
            *times,
            "problem",
            "solver",
            "config",
            "layers",
        ]
        frame = pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(times, float))
        whole = frame["calls"] * frame["before_us"]
        frame.insert(3, "share", whole / whole.sum())
        return frame

    def summary(self) -> str:
        parts = [each for each in self.parts if each.problem]
        ours = sum(each.calls for each in parts if each.runs_on == "workbench")
        verdict = {
            "tuned": f"{self.speedup:.2f} times as fast as without the workbench. "
            f"Our kernels run {ours} of its {sum(each.calls for each in parts)} parts.",
            "inductor": "torch.compile alone is the fastest, so none of our kernels runs.",
            "original": "the original is kept." if self.timings else "it has not been timed as a whole.",
        }
        lines = [f"{self.name} on {self.device}: {verdict[self.chosen]}"]
        for each in self.timings:
            in_graph = f", {format_time(each.graph_us)} in a CUDA graph" if each.graph_us else ""
            lines.append(f"  {NAMES[each.contender]}: {format_time(each.called_us)} as called{in_graph}")
        return "\n".join(lines + self.notes)

    def to_json(self) -> str:
        return json.dumps({"format": MODEL_FILES.format, "version": VERSION} | asdict(self), indent=1)

    @staticmethod
    def from_json(text: str) -> "ModelRecord":
        document = parse_json(text, "A tuned model's choices")
        if not isinstance(document, dict) or document.get("format") != MODEL_FILES.format:
            raise Error(
                f'This JSON is not a tuned model\'s choices: it lacks "format": "{MODEL_FILES.format}".'
            )
        if (version := document.get("version")) != VERSION:
            raise Error(f"It has format version {version!r:.20}, and this release reads {VERSION}. Upgrade.")
        return _read(ModelRecord, document, "the model")

    @staticmethod
    def load(path: PathLike) -> "ModelRecord":
        text = read_text(path)
        try:
            return ModelRecord.from_json(text)
        except Error as error:
            raise Error(f"{path}: {error}") from None

    def save(self, path: PathLike) -> None:
        write_atomically(Path(path), self.to_json().encode())

    def store(self, history: Path) -> None:
        text = self.to_json()
        add_models(history, {model_name(text, is_new=True): text})

    def bundle(self, history: Path | None = None) -> Bundle:
        """For a report or a merge, with the trials of its parts that the history holds."""
        where = {"problem": self.problems, "device": self.device}
        trials = Bundle.of_folder(history, where) if history else Bundle.of_rows([])
        text = self.to_json()
        name = next((name for name, stored in trials.models.items() if stored == text), model_name(text))
        return dataclasses.replace(trials, models={name: text})


def stored_records(history: Path) -> list[ModelRecord]:
    """Oldest first."""
    return list(parse_records(MODEL_FILES.read_all(history)).values())


def parse_records(texts: Mapping[str, str]) -> dict[str, ModelRecord]:
    """By name, with a warning for each that this release cannot read."""
    records = {}
    for name, text in texts.items():
        try:
            records[name] = ModelRecord.from_json(text)
        except Error as error:
            warn(f"{MODEL_FILES.skipped} {name}: {error}")
    return records


def _read(kind: Any, value: Any, where: str) -> Any:
    """A JSON value as this type."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return kind(
            **{f.name: _read(f.type, value.get(f.name), repr(f.name)) for f in dataclasses.fields(kind)}
        )
    if origin is list and isinstance(value, list):
        return [_read(inner[0], each, f"an entry of {where}") for each in value]
    if origin is dict and isinstance(value, dict):
        return {name: _read(inner[1], each, repr(name)) for name, each in value.items()}
    if origin is types.UnionType:
        # A config's value is any number or text. Every other union is a type or None.
        is_plain = type(value) in inner and (value is None or type(None) not in inner)
        return value if is_plain else _read(inner[0], value, where)
    if kind is str and isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON may hold half of a surrogate pair
    is_number = kind in (int, float) and type(value) in (int, kind)
    if (is_number and 0 <= value < _LARGEST_NUMBER) or (origin is Literal and value in inner):
        return value
    if kind is bool and isinstance(value, bool):
        return value
    raise Error(f"{where.capitalize()} cannot be {json.dumps(value)[:60]}.")
