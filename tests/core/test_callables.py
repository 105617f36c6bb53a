"""A user's function reaches another process whole, and its fingerprint follows what it does."""

import functools
import importlib
import importlib.util
import os
import pickle
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest

from workbench.core.callables.portable import Portable
from workbench.core.errors import Error
from workbench.engines.cpu.compiler import compiler_command

CELL = """
import abc, dataclasses, enum, functools
import numpy as np

SCALE, WAYS, TABLE, UNUSED = 2, {"a", "b", "c"}, np.arange(3), 1

class Mode(enum.Enum):
    FAST = 10

class Base(abc.ABC):
    __slots__ = ("spare",)
    @functools.cached_property
    def three(self):
        return 3

@dataclasses.dataclass
class Shift(Base):
    by: int
    def __call__(self, x):
        return x + self.by + self.three

@functools.lru_cache(maxsize=8)
def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)

def make(offset):
    return lambda x: x + offset

def helper(x, power=1):
    try:
        return (x * SCALE) ** power
    except TypeError:
        return None

closure, shift, partial = make(100), Shift(5), functools.partial(helper, power=2)
method = Shift(7).__call__

def f(x):
    parts = [helper(x), closure(x), shift(x), partial(x), method(x), factorial(3), Mode.FAST.value]
    return int(sum(parts) + len(WAYS) + np.add(TABLE, 0).sum())
"""


def run_cell(text: str) -> dict:
    namespace = {"__name__": "__main__"}
    exec(compile(textwrap.dedent(text), "<cell>", "exec"), namespace)
    return namespace


def fingerprint(text: str) -> str:
    return Portable(run_cell(text)["f"], "f").fingerprint


def python(script: str, stdin: bytes = b"", **environment: str) -> str:
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, input=stdin, env={**os.environ, **environment}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


def called_elsewhere(function, **environment: str) -> str:
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).load()(1))"
    return python(script, pickle.dumps(Portable(function, "f")), **environment)


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(text: str) -> None:
        (tmp_path / "beside.py").write_text(textwrap.dedent(text))
        importlib.invalidate_caches()

    yield write
    sys.modules.pop("beside", None)


def test_a_cell_runs_in_another_process_and_has_the_same_fingerprint_there():
    f = run_cell(CELL)["f"]
    script = (
        f"{CELL}\nfrom workbench.core.callables.portable import Portable\nprint(Portable(f, 'f').fingerprint)"
    )
    assert python(script, PYTHONHASHSEED="7") == fingerprint(CELL)
    assert called_elsewhere(f) == str(f(1))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x * SCALE", "x + SCALE"),
        ("= 2, {", "= 3, {"),
        ('"c"}', '"d"}'),
        ("arange(3)", "arange(1, 4)"),
        ("power=1", "power=3"),
        ("power=2", "power=3"),
        ("make(100)", "make(101)"),
        ("Shift(5)", "Shift(6)"),
        ("Shift(7)", "Shift(6)"),
        ("x + self.by", "x - self.by"),
        ("return 3", "return 4"),
        ("n < 2", "n < 1"),
        ("FAST = 10", "FAST = 11"),
        ("np.add", "np.subtract"),
        ("TypeError", "ValueError"),
    ],
)
def test_an_edit_of_anything_that_it_reaches_changes_the_fingerprint(old, new):
    assert fingerprint(CELL.replace(old, new)) != fingerprint(CELL)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def helper", "# a comment\n\n\ndef helper"),
        ("def f(x):", 'def f(x):\n    "A docstring."'),
        ("helper(x), closure(x)", "helper(\n x\n),\n closure(x)"),
        ("np.arange(3), 1", "np.arange(3), 2"),
        ("method =", "factorial(5)\nmethod ="),
    ],
)
def test_comments_layout_caches_and_unread_globals_do_not(old, new):
    assert old in CELL
    assert fingerprint(CELL.replace(old, new)) == fingerprint(CELL)


@pytest.mark.parametrize("call", ["beside.g(x)", "g(x)", "getattr(beside, 'g')(x)"])
def test_a_module_travels_as_it_was_imported(write_module, call):
    write_module("def g(x): return h(x)\ndef h(x): return x + 1")
    cell = f"import beside\nfrom beside import g\ndef f(x): return {call}"
    before = fingerprint(cell)
    write_module("def g(x): return h(x)\ndef h(x): return x + 2")
    assert fingerprint(cell) == before
    assert called_elsewhere(run_cell(cell)["f"]) == "2"
    importlib.reload(sys.modules["beside"])
    assert fingerprint(cell) != before


def test_a_module_imported_inside_the_function_counts_as_it_is_on_disk(write_module):
    cell = "def f(x):\n    from beside import g\n    return g(x)"
    prints = []
    for text in ("def g(x): return 1", "# a comment\ndef g(x): return 1", "def g(x): return 2"):
        write_module(text)
        prints.append(fingerprint(cell))
    assert prints[0] == prints[1] != prints[2]


def test_what_a_module_holds_and_pickle_cannot_is_imported(write_module, tmp_path):
    write_module("import threading\nLOCK = threading.Lock()\ndef g(x):\n    with LOCK: return x + 1")
    f = run_cell("import beside\ndef f(x): return beside.g(x)")["f"]
    assert called_elsewhere(f, PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path])) == "2"


def test_what_cannot_be_sent_is_named():
    f = run_cell("import threading\nLOCK = threading.Lock()\ndef g(): return LOCK\ndef f(): return g()")["f"]
    with pytest.raises(Error, match=r"Cannot send verify .* uses `g`, which uses `LOCK`, and a lock cannot"):
        Portable(f, "verify")


def test_a_library_counts_by_its_version(monkeypatch):
    before = fingerprint("import numpy\ndef f(x): return numpy.sum(x)")
    monkeypatch.setattr("workbench.core.callables.modules._version", lambda package: "0.1")
    assert fingerprint("import numpy\ndef f(x): return numpy.sum(x)") != before


def test_at_home_it_loads_as_the_function_itself():
    function = functools.partial(max, 1)
    assert Portable(function, "f").load() is function


def test_functions_that_are_looked_up_in_globals_travel_and_count():
    cell = "def way_1(): return 5\ndef f(x): return globals()[f'way_{x}']()"
    assert called_elsewhere(run_cell(cell)["f"]) == "5"
    assert fingerprint(cell) != fingerprint(cell.replace("5", "6"))


EXTENSION = """
#include <Python.h>
static PyObject *answer(PyObject *self, PyObject *x) { return PyLong_FromLong(ANSWER); }
static PyMethodDef methods[] = {{"answer", answer, METH_O}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "loose", 0, 0, methods};
PyMODINIT_FUNC PyInit_loose(void) { return PyModuleDef_Init(&definition); }
"""


@pytest.mark.skipif(not Path(sysconfig.get_path("include"), "Python.h").exists(), reason="needs Python.h")
def test_an_extension_outside_the_import_path_travels_and_counts_by_its_content(tmp_path):
    def calling(answer):
        file, include = tmp_path / f"loose{answer}.so", sysconfig.get_path("include")
        options = ["-shared", "-fPIC", f"-I{include}", f"-DANSWER={answer}", "-o", file, "-xc", "-"]
        subprocess.run([*compiler_command(), *options], input=EXTENSION, text=True, check=True)
        spec = importlib.util.spec_from_file_location("loose", file)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        cell = run_cell("def f(x): return loose.answer(x) + answer(x)")
        cell.update(loose=module, answer=module.answer)
        return cell["f"]

    first, second = calling(20), calling(21)
    assert called_elsewhere(second) == "42"
    assert Portable(first, "f").fingerprint != Portable(second, "f").fingerprint
