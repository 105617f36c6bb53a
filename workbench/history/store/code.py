"""The code of a trial, rebuilt from what its row and `_objects/` record."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from workbench.core.errors import Error
from workbench.engines.registry import stored_compiler
from workbench.engines.sources import PYTHON, KernelSource

HAS_NO_SOURCE = "has no source: it is a baseline, or was replayed, refused or stored without it."


@dataclass(frozen=True)
class TrialCode:
    """PTX and SASS come from this machine's compiler, for the trial's GPU. They need no GPU."""

    kernels: tuple[KernelSource, ...]
    engine: str
    arch: str

    @staticmethod
    def of(row: Mapping[str, Any], read_object: Callable[[str], str]) -> "TrialCode":
        if not isinstance(row["source_hash"], str):
            raise Error(f"Trial {row['trial_id']} {HAS_NO_SOURCE}")
        try:
            pairs = zip(json.loads(row["build"]), json.loads(read_object(row["source_hash"])), strict=True)
            kernels = tuple(
                KernelSource(
                    r["file"],
                    files.pop(r["file"]),
                    r["entry"],
                    files,
                    r["defines"],
                    tuple(r["flags"]),
                    compiler=str(r.get("compiler", "")),
                    dialect=str(r.get("dialect", "")),
                )
                for r, files in pairs
            )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise Error(f"The build record of trial {row['trial_id']} is damaged: {error!r}.") from None
        return TrialCode(kernels, row["engine"], row["arch"])

    @property
    def source(self) -> str:
        """With the trial's knobs as defines. The headers are in `kernels[i].headers`."""
        compilers = ((kernel, stored_compiler(self.engine, kernel)) for kernel in self.kernels)
        return "\n".join(
            its.shown_text(each) if its else each.text if each.compiler == PYTHON else each.text_with_defines
            for each, its in compilers
        )

    @property
    def ptx(self) -> str:
        return self._listing("PTX")

    @property
    def sass(self) -> str:
        return self._listing("SASS")

    def _listing(self, kind: str) -> str:
        listings = []
        for kernel in self.kernels:
            if kernel.compiler == PYTHON:
                raise Error("This trial is of a Python function, so it has a source but no PTX or SASS.")
            compiler = stored_compiler(self.engine, kernel)
            if compiler is None or kind not in compiler.listings:
                raise Error(
                    f"This trial ran on the {self.engine} engine, so it has a source but no PTX or SASS."
                )
            compiler.refuse_untrusted(kernel, self.arch)
            listings.append(compiler.listings[kind](kernel, self.arch))
        return "\n".join(listings)


def trial_id_of(trial: Any) -> str:
    """Takes an id, a row as a dict or from a frame, or a frame of one row."""
    id: Any = trial.get("trial_id") if isinstance(trial, Mapping) else getattr(trial, "trial_id", trial)
    if isinstance(id, str):
        return id
    if not hasattr(id, "iloc"):
        raise Error(f"A trial is its trial_id or its row of a frame, not {type(trial).__name__}.")
    if len(id) != 1:
        raise Error(f"A trial is one row, and this frame has {len(id)}. Choose one with .iloc.")
    return str(id.iloc[0])
