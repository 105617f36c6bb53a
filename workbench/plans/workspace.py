"""The workspace that a plan keeps for the calls that bring none."""

import threading

from workbench.engines.base import Buffer, Engine


class OwnWorkspace:
    """Calls take turns with it: hold `lock` for as long as a pointer is used."""

    def __init__(self, engine: Engine) -> None:
        self.lock, self._engine = threading.Lock(), engine
        self._buffer: Buffer | None = None

    def pointer(self, needed: int) -> int:
        if needed and (self._buffer is None or self._buffer.nbytes < needed):
            with self._engine.active():
                self._buffer = self._engine.allocate(needed)
        return self._buffer.pointer if self._buffer else 0
