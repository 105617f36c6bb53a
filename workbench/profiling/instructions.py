"""Charges a kernel's traffic, and the time that its warps waited, to the instructions that caused them.

A warp stalls at the instruction that needs a value, so its wait is traced back to the one that loads it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from workbench.profiling.record import Counters

UNCOALESCED, BANK_CONFLICTS, SPILLS = "uncoalesced", "bank conflicts", "spills"
TOO_FEW_BLOCKS, DIVERGENCE, ATOMICS = "too few blocks", "divergence", "atomics"
GLOBAL_ATOMICS = "global atomics"  # all of them, contended or not

_ATOMIC = {"ATOM", "ATOMG", "ATOMS", "RED", "REDG"}
_LOCAL = {"LDL", "STL"}
_STORES = {"ST", "STG", "STS", "STL", "STSM", "RED", "REDG", "LDGSTS"}
# What each kind of scoreboard waits for.
_AWAITED = {
    "long_sb": {
        "LD",
        "LDG",
        "LDL",
        "ATOM",
        "ATOMG",
        "TEX",
        "TLD",
        "SYNCS",
        "LDGSTS",
        "STG",
        "STL",
        "REDG",
        "RED",
    },
    "short_sb": {"LDS", "LDSM", "ATOMS", "MUFU", "SHFL", "S2R", "LDC", "F2I", "I2F", "F2F", "STS", "STSM"},
}
_QUEUES = ("lg", "mio", "drain", "tex")  # a queue to memory is full, or a warp waits for its last stores
_EXECUTING = ("selected", "not_selected", "wait", "math", "dispatch", "branch_resolving", "no_inst")
_TMA = ("UTMALDG", "UBLKCP")
_ASYNCHRONOUS = (*_TMA, "LDGSTS")
_CONTROL = {"BRA", "EXIT", "CALL", "RET", "BREAK"}
_LONGEST_TRACE = 400
_LONGEST_RETRY_LOOP = 24
_REGISTER = re.compile(r"\b[RP]\d+")


@dataclass(frozen=True, eq=False)
class Instruction:
    address: int
    text: str
    stalls: dict[str, float]  # samples of warps that were here, by their state
    executed: float  # by warps
    lanes: float  # the threads that took part in those
    enabled_lanes: float  # without those whose predicate was false
    tags: float
    wavefronts: float
    ideal_wavefronts: float
    sectors: float
    ideal_sectors: float
    local_sectors: float

    @cached_property
    def mnemonic(self) -> str:
        return next((word for word in self.text.split() if not word.startswith("@")), "")

    @cached_property
    def opcode(self) -> str:
        return self.mnemonic.partition(".")[0]

    @cached_property
    def registers(self) -> list[str]:
        return _REGISTER.findall(self.text)

    @cached_property
    def results(self) -> set[str]:
        """A wide load fills the registers after the one that it names."""
        operands = self.text.partition(self.mnemonic)[2]
        if self.opcode in _STORES:
            return set()
        named = _REGISTER.findall(operands.partition("[")[0] if "[" in operands else operands.split(",")[0])
        width = 4 if re.search(r"\.(128|4)\b", self.mnemonic) else 2 if ".64" in self.mnemonic else 1
        return {f"{each[0]}{int(each[1:]) + n}" for each in named for n in range(width if "R" in each else 1)}

    @property
    def l1_work(self) -> float:
        """In passes through L1. A tag covers four sectors."""
        return self.wavefronts + self.tags + self.local_sectors / 4


def account_for(instructions: Sequence[Instruction]) -> tuple[Counters, dict[str, tuple[int, str]]]:
    """Totals, and for each cause the offset and mnemonic of the instruction that wastes most.

    `<cause>.waits` counts the samples that the cause explains, and `.l1`, `.sectors` and `.issues` its waste.
    """
    ran = [each for each in instructions if each.executed]
    retried = set(_in_retry_loops(ran))
    totals: dict[str, float] = defaultdict(float)
    blame: dict[str, dict[Instruction, float]] = defaultdict(dict)
    waits, working = _waits(ran), _working_warps(ran)
    uses_tma = any(each.opcode in _TMA for each in ran)
    for each in ran:
        is_atomic = each.opcode in _ATOMIC or each in retried
        _add_totals(totals, each, is_atomic)
        for cause, share in _wasted_shares(each, is_atomic):
            waited = sum(each.stalls.values()) if each in retried else waits[each]
            totals[f"{cause}.waits"] += share * waited
            totals[f"{cause}.l1"] += share * each.l1_work
            totals[f"{cause}.sectors"] += share * (each.sectors + each.local_sectors)
            totals[f"{cause}.issues"] += each.executed if cause in (SPILLS, ATOMICS) else 0
            if each.opcode in _ATOMIC or not is_atomic:
                blame[ATOMICS if is_atomic else cause][each] = share * each.l1_work
        if not is_atomic and (idle := _idle_share(each, working)):
            executing = sum(each.stalls.get(state, 0) for state in (*_EXECUTING, "short_sb"))
            if uses_tma and each.enabled_lanes <= each.executed:  # one thread is meant to issue the loads
                executing = 0
            totals[f"{DIVERGENCE}.waits"] += idle * executing
            totals[f"{DIVERGENCE}.issues"] += idle * each.executed
            blame[DIVERGENCE][each] = idle * (executing + 1)
    worst = {cause: max(own, key=own.__getitem__) for cause, own in blame.items() if cause != SPILLS}
    culprits = {
        cause: (each.address - instructions[0].address, each.mnemonic) for cause, each in worst.items()
    }
    return Counters({name: value for name, value in totals.items() if value}), culprits


def _add_totals(totals: dict[str, float], each: Instruction, is_atomic: bool) -> None:
    totals["instructions"] += each.executed
    totals["l1_work"] += each.l1_work
    totals["local_sectors"] += each.local_sectors
    for state, count in each.stalls.items():
        totals["samples"] += count
        totals[f"stall.{state}"] += count
    if each.opcode in _ASYNCHRONOUS:
        totals["asynchronous_loads"] += each.executed
    if each.opcode in _ATOMIC:
        totals["atomic_lanes"] += each.enabled_lanes
        totals["float_atomic_lanes"] += each.enabled_lanes * bool(re.search(r"\.B?F\d\d", each.mnemonic))
    if is_atomic:
        totals["atomic_sectors"] += each.sectors
        return
    way = "store" if each.opcode in ("ST", "STG") else "load"
    totals[f"{way}_sectors"] += each.sectors
    totals[f"ideal_{way}_sectors"] += min(each.ideal_sectors, each.sectors)
    totals["shared_wavefronts"] += each.wavefronts
    totals["ideal_shared_wavefronts"] += min(each.ideal_wavefronts, each.wavefronts)


def _wasted_shares(each: Instruction, is_atomic: bool) -> Iterator[tuple[str, float]]:
    """Of a memory instruction's work, what a kernel without the cause would not do."""
    if is_atomic:
        if each.sectors:  # whether a global atomic is contended shows only in L2
            yield GLOBAL_ATOMICS, 1.0
        elif each.opcode not in _ATOMIC or "CAS" in each.mnemonic:
            yield ATOMICS, 1.0
        elif each.wavefronts > each.ideal_wavefronts:
            yield ATOMICS, 1 - each.ideal_wavefronts / each.wavefronts
    elif each.opcode in _LOCAL or each.local_sectors:
        yield SPILLS, 1.0
    elif each.sectors > each.ideal_sectors:
        yield UNCOALESCED, 1 - each.ideal_sectors / each.sectors
    elif each.wavefronts > each.ideal_wavefronts:
        yield BANK_CONFLICTS, 1 - each.ideal_wavefronts / each.wavefronts


def _working_warps(ran: Sequence[Instruction]) -> dict[tuple[float, float], float]:
    """How many warps had any lane enabled, by an instruction's warps and enabled lanes.

    Only an access to memory shows that, by its passes. Instructions with the same counts share its predicate.
    """
    working: dict[tuple[float, float], float] = {}
    for each in ran:
        if passes := each.ideal_wavefronts or each.tags:
            key = each.executed, each.enabled_lanes
            working[key] = min(passes, working.get(key, each.executed))
    return working


def _idle_share(each: Instruction, working: Mapping[tuple[float, float], float]) -> float:
    """A short branch becomes predicates. One that no lane passes, or that guards a jump, is not such."""
    is_predicated = each.enabled_lanes and each.opcode not in _CONTROL
    if not is_predicated:
        return max(1 - each.lanes / (32 * each.executed), 0)
    # A warp whose lanes all sit out, as in a tree reduction, has not diverged.
    warps = working.get((each.executed, each.enabled_lanes), each.executed)
    return max(32 * warps - each.enabled_lanes, 0) / (32 * each.executed)


def _in_retry_loops(ran: Sequence[Instruction]) -> Iterator[Instruction]:
    """The loops round a compare-and-swap. Their lanes diverge and conflict because they contend."""
    for position, each in enumerate(ran):
        if each.opcode in _ATOMIC and "CAS" in each.mnemonic:
            for branch in ran[position : position + _LONGEST_RETRY_LOOP]:
                target = _target(branch)
                if target is not None and each.address - 16 * _LONGEST_RETRY_LOOP <= target <= each.address:
                    yield from (inner for inner in ran if target <= inner.address <= branch.address)
                    break


def _target(each: Instruction) -> int | None:
    found = each.opcode == "BRA" and re.search(r"0x[0-9a-f]+", each.text)
    return int(found[0], 16) if found else None


def _waits(ran: Sequence[Instruction]) -> dict[Instruction, float]:
    """The samples in which a warp waited because of each instruction."""
    waits: dict[Instruction, float] = defaultdict(float)
    queued = 0.0
    for position, each in enumerate(ran):
        queued += sum(each.stalls.get(state, 0) for state in _QUEUES)
        for state, opcodes in _AWAITED.items():
            if count := each.stalls.get(state):
                awaited = _awaited(ran, position, opcodes)
                for producer in awaited:
                    waits[producer] += count / len(awaited)
    # A full queue holds up whichever instruction comes next, so those that filled it share the blame.
    work = sum(each.l1_work for each in ran)
    for each in ran if work else ():
        waits[each] += queued * each.l1_work / work
    return waits


def _awaited(ran: Sequence[Instruction], position: int, opcodes: set[str]) -> list[Instruction]:
    """The latest writers of its registers, or a store that must read one before it may be overwritten."""
    waiting = ran[position]
    open_registers, found = set(waiting.registers), []
    for back in range(1, min(len(ran), _LONGEST_TRACE)):
        earlier = ran[position - back]  # it wraps round, as a loop does
        if earlier.opcode in opcodes and (
            earlier.results & open_registers
            or (earlier.opcode in _STORES and waiting.results & open_registers & set(earlier.registers))
        ):
            found.append(earlier)
        if not (open_registers := open_registers - earlier.results):
            break
    return found
