"""Opens a source file by its path or from a folder's list, and picks one of its kernels."""

import os
from collections.abc import Callable
from pathlib import Path

import ipywidgets

from workbench.panels.editor.opening.files import OpenSources, sources_in
from workbench.panels.state.paths import typed_path
from workbench.panels.state.shared import or_refusal
from workbench.panels.tabs.base import Tab
from workbench.panels.widgets.markup import aside, box, error_box, field, set_options, set_visible


class SourceBar(ipywidgets.Box):
    """`after` makes a change to the sources, and then draws the form."""

    def __init__(self, tab: Tab, sources: OpenSources, after: Callable[[Callable[[], None]], None]) -> None:
        self._tab, self._sources, self._after, self._folder = tab, sources, after, Path.cwd()
        path = ipywidgets.Text(placeholder="a .cu, .c or .cpp file, or a folder", continuous_update=False)
        self._path = field("Source file", path, 4)
        self._browse = field("Browse", ipywidgets.Dropdown(), 2.5)
        self._kernel = field("Kernel", ipywidgets.Dropdown(), 4)
        self._outcome, self._standing = ipywidgets.HTML(), ipywidgets.HTML(layout={"flex": "1"})
        self._file_fault = ""
        open = tab.button("Open", self._open_typed, place=self._outcome)
        self._close = tab.button("Close", self._on_close, "Back to the pasted source", self._outcome)
        self._revert = tab.button("Back to the file", self._on_revert, "Ctrl-Z in the editor undoes this")
        self._about = box("wb-toolbar wb-question", self._standing, self._revert)
        row = box("wb-toolbar", self._path, open, self._close, self._browse, self._kernel)
        super().__init__([row, self._outcome, self._about], _dom_classes=["wb-stack"])
        # Enter may arrive before the text that it ends.
        tab.watch(self._open_typed, self._path, place=self._outcome)
        tab.watch_enter(self._open_typed, self._path, self._outcome)
        tab.watch(self._on_browse, self._browse, place=self._outcome)
        tab.watch(self._on_kernel, self._kernel, place=self._outcome)

    def draw(self) -> None:
        form = self._sources.draft.form
        kernels = or_refusal(lambda: form.kernels)
        listed = {each.name: each for each in kernels} if isinstance(kernels, list) else {}
        options = {f"{name} ({each.file}:{each.line})": name for name, each in listed.items()}
        chosen = form.listed_name
        with self._tab.writing():
            set_options(self._kernel, options if chosen in listed else {"": ""} | options, chosen)
            self._list_folder()
        set_visible(self._close, form.path)
        set_visible(self._about, form.path)
        set_visible(self._revert, form.is_edited)
        is_near = form.path and form.path.is_relative_to(Path.cwd())
        name = os.path.relpath(form.path) if form.path and is_near else form.path
        self._standing.value = aside(
            f"This is an edited copy of {name}. The file itself is never changed."
            if form.is_edited
            else f"{name} is read again at each Start. An edit here changes only a copy."
        )

    def follow_file(self) -> bool:
        """A file that has gone keeps its text and settings."""
        has_changed = or_refusal(self._sources.follow_file)
        fault = error_box(has_changed) if isinstance(has_changed, Exception) else ""
        if fault or self._outcome.value == self._file_fault:
            self._outcome.value = self._file_fault = fault
        return has_changed is True

    def _list_folder(self) -> None:
        folder, found = self._folder, or_refusal(lambda: sources_in(self._folder))
        files, folders = found if isinstance(found, tuple) else ([], [])
        options: dict[str, object] = {f"in {folder.name}/": ""}
        options |= {each.name: each for each in files} | {f"{each.name}/": each for each in folders}
        options |= {"../": folder.parent} if folder.parent != folder else {}
        options |= {str(each): each for each in self._sources.paths if each.parent != folder}
        set_options(self._browse, options, "")

    def _open_typed(self) -> None:
        # A file manager's "Copy as path" adds quotes.
        self._go(typed_path(self._path.value.strip().strip("\"'")))

    def _on_browse(self) -> None:
        if path := self._browse.value:
            with self._tab.writing():
                self._path.value = str(path)
            self._go(path)

    def _go(self, path: Path) -> None:
        try:
            if os.path.isdir(path):
                files, _ = sources_in(path)
                self._folder = path.resolve()
                self._outcome.value = aside(f"Browse lists {self._folder}. Source files there: {len(files)}.")
            else:
                self._sources.open(path)
                self._folder = path.parent
                self._after(lambda: None)
        finally:
            self.draw()

    def _on_close(self) -> None:
        self._after(self._sources.close)

    def _on_revert(self) -> None:
        draft = self._sources.draft
        self._after(lambda: draft.edit("source", draft.form.saved))

    def _on_kernel(self) -> None:
        if name := self._kernel.value:
            self._after(lambda: self._sources.draft.pick(name))
