"""The child's side of `children.py`."""

import os
import pickle
import shutil
import signal
import sys
import sysconfig
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

# No pickle is this short.
RENEWAL, IS_CURRENT = b"", b"?"

forks: set[int] = set()  # the process groups that must end with this process
_parent: Connection
started = time.time()


def to_parent() -> Connection:
    return _parent


def renew_limit() -> None:
    """Starts the time limit of the request that the child is answering afresh."""
    _parent.send_bytes(RENEWAL)


def serve(answer: Callable[[Any], Any]) -> None:
    """Answers requests on the descriptors that `sys.argv` names, and never returns."""
    global _parent
    _parent, lifeline, scratch = Connection(int(sys.argv[1])), int(sys.argv[2]), sys.argv[3]

    def end() -> None:
        for group in list(forks):
            with suppress(OSError):
                os.killpg(group, signal.SIGKILL)
        shutil.rmtree(scratch, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)

    def die_with_parent() -> None:
        os.read(lifeline, 1)  # returns when the parent's end closes, however the parent ended
        end()

    threading.Thread(target=die_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            _parent.send_bytes(pickle.dumps(_reply(answer)))
    die_with_parent()


def _reply(answer: Callable[[Any], Any]) -> Any:
    message = _parent.recv_bytes()
    if message == IS_CURRENT:
        return not _has_edited_modules()
    request = pickle.loads(message)
    del message  # it may be as large as the user's arrays
    return answer(request)


def _has_edited_modules() -> bool:
    """An installed package is replaced as a whole, so only its first file is looked at."""
    standard = sysconfig.get_path("stdlib")
    for name, module in list(sys.modules.items()):
        # A lazy module would be loaded by an ordinary look-up.
        file = isinstance(module, ModuleType) and object.__getattribute__(module, "__dict__").get("__file__")
        if not isinstance(file, str) or not os.path.isabs(file):
            continue
        if "." not in name or not ("-packages" in file or file.startswith(standard)):
            with suppress(FileNotFoundError, NotADirectoryError):  # it may be in an archive
                if os.stat(file).st_ctime > started:
                    return True
    return False
