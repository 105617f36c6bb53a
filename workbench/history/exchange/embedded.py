"""The history inside a report: two inert script elements, which are read without running anything."""

import base64
import json
import lzma
import re
from pathlib import Path

import pyarrow as pa

from workbench.core import limits
from workbench.core.errors import Error
from workbench.core.files import digest, read_text
from workbench.history.exchange.bundle import Bundle
from workbench.history.store import parts
from workbench.history.store.edits import Edits, checked
from workbench.history.store.model_files import MODEL_FILES
from workbench.history.store.profile_files import PROFILE_FILES
from workbench.history.store.schema import conform

_ROWS, _FILES = "workbench-rows", "workbench-files"
_EDIT_NAME = re.compile(r"\w[\w-]{0,99}\.json", re.ASCII)


def is_report(path: Path) -> bool:
    return path.suffix.lower() in (".html", ".htm") and not path.is_dir()


def embed(bundle: Bundle) -> str:
    """Stores the rows as one parquet part. The objects are compressed together, since they are much alike."""
    records = {"models": bundle.models, "profiles": bundle.profiles}
    kept = {name: dict(texts) for name, texts in records.items() if texts}
    files = json.dumps({"objects": list(bundle.objects().values()), "edits": bundle.edits.records} | kept)
    blocks = {_ROWS: parts.encode(bundle.table), _FILES: lzma.compress(files.encode(), preset=2)}
    return "\n".join(
        f'<script type="application/octet-stream" id="{id}">\n{base64.encodebytes(content).decode()}</script>'
        for id, content in blocks.items()
    )


def read_report(path: Path) -> Bundle:
    text = read_text(path)
    found = [re.search(rf'<script [^<>]{{0,99}}id="{id}"[^<>]*>([^<]*)', text) for id in (_ROWS, _FILES)]
    if not found[0]:
        raise Error(f"{path} holds no trials: it is not a workbench report, or has been cut short.")
    try:
        with parts.opened(str(path), base64.b64decode(found[0][1])) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            _check_size(sum(group.total_byte_size for group in groups), path)
            table = parts.each_once(conform(file.read()))
        unpacker = lzma.LZMADecompressor(memlimit=limits.TEXT_BYTES)
        content = unpacker.decompress(
            base64.b64decode(found[1][1] if found[1] else ""), limits.TEXT_BYTES + 1
        )
        _check_size(len(content), path)
        files = json.loads(content)
        objects = {digest(text): text for text in map(str, files["objects"])}
        edits = {
            name: checked(record) for name, record in files["edits"].items() if _EDIT_NAME.fullmatch(name)
        }
        models = MODEL_FILES.checked(files.get("models", {}), path)
        profiles = PROFILE_FILES.checked(files.get("profiles", {}), path)
    except (
        parts.DamagedPart,
        pa.ArrowException,
        lzma.LZMAError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RecursionError,
    ):
        raise Error(f"The trials in {path} are damaged: it has been cut short or edited.") from None
    return Bundle(table, objects.get, Edits(edits), models, profiles)


def _check_size(size: int, path: Path) -> None:
    if size > limits.TEXT_BYTES:
        raise Error(f"{path} unpacks to over the limit of {limits.TEXT_BYTES / 2**30:g} GiB.")
