"""The measuring process. Candidates run here, so that a fault or a hang costs only this process."""

import gc
import importlib
import resource
import sys
import traceback
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from workbench.core.errors import Error
from workbench.core.machine import MachineError, is_machine_trouble
from workbench.engines.base import Meter
from workbench.engines.device import Device
from workbench.engines.registry import open_engine, open_meter
from workbench.tuning.measure.compiling_calls import excusing_compilers
from workbench.tuning.measure.jobs import Assignment, Reply, failure, status_of
from workbench.tuning.measure.trials import Trials
from workbench.tuning.workers.serving import renew_limit, serve
from workbench.tuning.workers.template import serve_forks
from workbench.workloads.base import Workload
from workbench.workloads.bench import Bench, Overrun, Raised, Wrong

# A bench takes several times its workload's bytes. It is kept if those are at most this share of the device.
_KEPT_SHARE = 1 / 256


@dataclass
class Worker:
    meter: Meter | None = None
    trials: Trials | None = None
    kept: tuple[Workload, Bench] | None = None  # for the next sweep, if that has the same problem

    def answer(self, request: tuple[str, tuple[Any, ...], dict[str, Any]]) -> Reply:
        action, arguments, options = request
        try:
            if action == "import":
                for library in arguments[0]:
                    importlib.import_module(library)
                return Reply()
            if action == "connect":
                open_engine(*arguments)
                return Reply()
            if action == "assign":
                return Reply(self._assign(*arguments))
            if action == "open":
                self.meter = open_meter(*arguments)
            if action in ("open", "idle"):
                return Reply(self._idle())
            assert self.meter and self.trials
            with self.meter.engine.active():
                return self._attempt(self.trials, action, arguments, options)
        except Exception as error:
            # Any other exception is from a solver's own code, or a library's.
            words = str(error) if isinstance(error, Error) else traceback.format_exc(limit=-3)
            status = status_of(error)
            return Reply(
                failure=failure(status or "crashed", words),
                is_spent=status is None,
                blames_machine=isinstance(error, MachineError) or is_machine_trouble(words),
            )

    def _assign(self, device: Device, assignment: Assignment) -> bool:
        """Says whether the device has room for an idle worker."""
        self.meter = meter = self.meter or open_meter(device)
        workload, may_idle = assignment.workload, self._idle()
        with meter.engine.active():
            if self.kept and not (workload.shares_bench_with(self.kept[0]) and self.kept[1].is_unharmed()):
                self.kept = None  # frees the last problem's memory first
                gc.collect()
            self.trials = Trials(meter, assignment, self.kept[1] if self.kept else None)
        is_kept = may_idle and not assignment.leaves_state and workload.nbytes <= _KEPT_SHARE * device.memory
        self.kept = (workload, self.trials.bench) if is_kept else None
        return may_idle

    def _idle(self) -> bool:
        """Frees what the next sweep cannot use, and says whether the device has room for the rest."""
        meter = self.meter
        assert meter
        with meter.engine.active():
            if self.trials:
                self.trials = None
                gc.collect()
                meter.shed()
            return meter.may_idle()

    def _attempt(
        self, trials: Trials, action: str, arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> Reply:
        try:
            with excusing_compilers(renew_limit) if action == "call_first" else nullcontext():
                value = getattr(trials, action)(*arguments, **options)
            if action == "measure" and (names := trials.bench.unchecked_writes()):
                note = f"The kernel also writes {', '.join(names)}, which `expect` leaves unchecked."
                value["message"] = f"{note} {value.get('message', '')}".strip()
            return Reply(value)
        except Raised as raised:
            # A new process would have to import its libraries again, which takes seconds.
            return Reply(failure=failure("crashed", raised), is_spent=not _is_sound(trials))
        except Overrun as overrun:
            return Reply(failure=failure("wrong", overrun), is_spent=True)
        except Wrong as wrong:
            self.kept = None
            is_tainted = not trials.bench.is_intact()
            outcome = failure("wrong", wrong) | {"max_error": wrong.max_error}
            return Reply(failure=outcome, is_spent=is_tainted, is_doubtful=is_tainted)


def _is_sound(trials: Trials) -> bool:
    """After a fault on the device, every call fails."""
    try:
        return trials.is_sound()
    except Exception:
        return False


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash is routine here
    if sys.argv[4:5] == ["template"]:
        serve_forks(lambda: serve(Worker().answer))
    else:
        serve(Worker().answer)
