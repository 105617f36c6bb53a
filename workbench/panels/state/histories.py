"""What the History tab offers: the panel's own history, the recorded ones, and any that was opened."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from workbench.core.errors import Error
from workbench.core.folders import shipped
from workbench.history.history import History
from workbench.history.store.model_files import MODEL_FILES
from workbench.history.store.parts import list_parts
from workbench.panels.state.reproduce import call
from workbench.panels.state.shared import PanelState
from workbench.panels.state.stored import recorded_histories

OWN = "yours"


@dataclass(frozen=True)
class Offered:
    history: History
    path: str | None  # by which a script opens it; None for the default history
    badge: str = ""
    about: str = ""
    upload: tempfile.TemporaryDirectory[str] | None = None  # lives as long as this does

    @property
    def python(self) -> str:
        return f"history = {call('wb.History', *[self.path] if self.path else [])}"


def usual_histories(state: PanelState) -> dict[str, Offered]:
    """By the names that the menu gives them."""
    own = {OWN: Offered(state.history, state.history_option.get("history"))} if state.history else {}
    return own | {
        f"recorded: {name}": Offered(history, str(history.folder), "recorded", "Measured on another machine.")
        for name, history in recorded_histories().items()
    }


def model_histories(state: PanelState) -> dict[str, Offered]:
    """The usual ones, and any recording that has models' records and no trials."""
    folders = [folder for folder in sorted(shipped("data").glob("*/")) if MODEL_FILES.paths(folder)]
    recorded = {f"recorded: {folder.name}": Offered(History(folder), str(folder)) for folder in folders}
    return usual_histories(state) | recorded


def open_path(path: Path) -> Offered:
    if not path.exists():
        raise Error(f"There is no report or history at {path}.")
    history = History(path)
    if not list_parts(history.folder):
        raise Error(f"{path} holds no trials.")
    return Offered(history, str(path), "opened", f"From {path}.")


def open_upload(name: str, content: bytes) -> Offered:
    folder = tempfile.TemporaryDirectory(prefix="workbench-")
    path = Path(folder.name) / "upload.html"
    path.write_bytes(content)
    try:
        return Offered(open_path(path).history, name, "opened", f"From the uploaded {name}.", folder)
    except Error as error:
        folder.cleanup()
        raise Error(str(error).replace(str(path), name)) from None
