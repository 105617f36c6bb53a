"""Reads other tuners' results, Kernel Tuner's cache files and T4, as history rows."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from workbench.core.errors import Error
from workbench.core.files import read_text
from workbench.history.schema import Row
from workbench.space.knobs import config_json

# By the first letters of a unit: T4 files spell milliseconds in several ways.
_MICROSECONDS_IN = {"mic": 1.0, "us": 1.0, "mil": 1e3, "ms": 1e3, "nan": 1e-3, "ns": 1e-3, "s": 1e6}
_STATUSES = {
    "CompilationFailedConfig": "compile_error",
    "RuntimeFailedConfig": "crashed",
    "InvalidConfig": "invalid",
    "compile": "compile_error",
    "runtime": "crashed",
    "constraints": "invalid",
    "correctness": "wrong",
    "timeout": "timeout",
}


def read_foreign(path: Path) -> list[Row]:
    document = _parse(path)
    name = re.sub(r"(\.json)?(\.gz)?$", "", path.name)
    try:
        if "cache" in document and "tune_params_keys" in document:
            rows = list(_kernel_tuner_rows(document, name))
        elif "results" in document:
            rows = list(_t4_rows(document, name))
        else:
            raise Error("it is neither a Kernel Tuner cache nor a T4 results file")
    except KeyError as error:
        raise Error(f"Cannot read {path}: a record lacks the field {error}.") from None
    except (Error, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise Error(f"Cannot read {path}: {error}.") from None
    if not rows:
        raise Error(f"{path} holds no results.")
    return rows


def _parse(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        # Kernel Tuner closes its cache's braces only when a run ends well.
        try:
            return json.loads(text.rstrip().removesuffix(",") + "}}")
        except (ValueError, RecursionError):
            raise Error(f"Cannot read {path} as JSON: {error}.") from None


def _kernel_tuner_rows(document: dict[str, Any], name: str) -> Iterator[Row]:
    size, kernel = document.get("problem_size", []), str(document.get("kernel_name") or name)
    shape = "x".join(map(str, size if isinstance(size, list) else [size]))
    common = {
        "problem": f"kernel {kernel} {shape}".strip(),
        "solver": kernel,
        "timing_method": "Kernel Tuner",
    }
    common["device"] = str(document.get("device_name") or f"unnamed device of {name}")
    for record in document["cache"].values():
        config = {key: record[key] for key in document["tune_params_keys"]}
        time = record.get("__error__") or record["time"]
        yield common | _trial(config, time, record.get("times"), 1e3)


def _t4_rows(document: dict[str, Any], name: str) -> Iterator[Row]:
    metadata = document.get("metadata") or {}
    unit = str(metadata.get("timeunit", "milliseconds")).lower()
    scale = next((size for prefix, size in _MICROSECONDS_IN.items() if unit.startswith(prefix)), None)
    if scale is None:
        raise Error(f"the time unit {unit!r} is not known")
    common = {"problem": f"kernel {name}", "solver": name, "timing_method": "T4"}
    common["device"] = f"unnamed device of {name}"
    for record in document["results"]:
        samples = (record.get("times") or {}).get("runtimes")
        time = record.get("invalidity", "correct")
        if time == "correct":
            times = [entry["value"] for entry in record.get("measurements", ()) if entry["name"] == "time"]
            if not times and not samples:
                raise Error("a correct result has no measurement named 'time'")
            time = times[0] if times else sum(samples) / len(samples)
        yield common | _trial(record["configuration"], time, samples, scale)


def _trial(config: dict[str, Any], time: Any, samples: Any, scale: float) -> Row:
    """The time is the tuner's own figure, which is a mean."""
    plain = {
        key: value if isinstance(value, int | float | str) else json.dumps(value)
        for key, value in config.items()
    }
    row = {"config": config_json(plain), "operation": "kernel"}
    # Old caches mark a failure by a time of 1e20.
    if isinstance(time, int | float) and math.isfinite(time) and 0 < time < 1e19:
        return row | {
            "status": "ok",
            "time_us": time * scale,
            "samples_us": [s * scale for s in samples or ()],
        }
    return row | {"status": _STATUSES.get(str(time), "crashed"), "message": f"Recorded as {time}."}
