"""The sources that Kernel mode has open, each with its own draft. It has no widgets, and writes no file."""

import os
from pathlib import Path

from workbench.core.errors import Error
from workbench.core.files import read_text
from workbench.panels.editor.kernel_draft import KernelDraft
from workbench.panels.editor.kernel_form import KernelForm, forget_headers
from workbench.panels.editor.opening.guesses import filled_in
from workbench.workloads.source.reading.files import SUFFIXES

_MOST_BYTES = 2 << 20
_MOST_LISTED = 500


class OpenSources:
    def __init__(self, example: KernelForm) -> None:
        self._example = example
        self.draft = self._pasted = KernelDraft(example)
        self._by_path: dict[Path, KernelDraft] = {}

    @property
    def paths(self) -> list[Path]:
        return list(self._by_path)

    def open(self, path: Path) -> None:
        """A file that is refused changes nothing. One that was open before has its edits and settings."""
        text = _read_source(path)
        forget_headers()
        known = next((each for other, each in self._by_path.items() if _is_same(other, path)), None)
        if known:
            known.take_file(text)
        else:
            form = KernelForm(text, path=path, saved=text, flags=self.draft.form.flags)
            known = self._by_path[path] = KernelDraft(self._example, filled_in(_with_a_kernel(form)))
        self.draft = known

    def close(self) -> None:
        self.draft = self._pasted

    def follow_file(self) -> bool:
        """Whether the open file has changed since it was read."""
        form = self.draft.form
        if form.path is None or (text := _read_source(form.path)) == form.saved:
            return False
        self.draft.take_file(text)
        return True


def sources_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """Its source files, and its folders."""
    try:
        entries = sorted(each for each in folder.iterdir() if not each.name.startswith("."))
    except OSError as error:
        raise Error(f"Cannot list {folder}: {error.strerror}.") from None
    files = [each for each in entries if each.suffix in SUFFIXES and os.path.isfile(each)]
    return files[:_MOST_LISTED], [each for each in entries if os.path.isdir(each)][:_MOST_LISTED]


def _read_source(path: Path) -> str:
    if path.suffix in (".py", ".ipynb"):
        raise Error(
            f"{path.name} is Python. Make a wb.Kernel of a Triton function, or a wb.Function of any other, "
            "and open it with wb.Workbench(kernel=...)."
        )
    if os.path.exists(path) and not os.path.isfile(path):
        raise Error(f"{path} is not a file.")
    if os.path.exists(path) and os.path.getsize(path) > _MOST_BYTES:
        raise Error(
            f"{path} is over the editor's limit of {_MOST_BYTES >> 20} MiB. Make a wb.Kernel in a cell."
        )
    return read_text(path)


def _is_same(a: Path, b: Path) -> bool:
    return (a.name, os.path.realpath(a.parent)) == (b.name, os.path.realpath(b.parent))


def _with_a_kernel(form: KernelForm) -> KernelForm:
    if not form.kernels:
        raise Error(f"{form.path} defines no kernel: no __global__ function, and no C function but main.")
    named = KernelForm(**{**form.file, "name": form.function})
    named.parameters()
    return named
