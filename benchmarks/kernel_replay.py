"""Records what every solver does with a wide set of problems, to show that a change left it alone.

    python benchmarks/kernel_replay.py record before.json
    python benchmarks/kernel_replay.py record after.json
    python benchmarks/kernel_replay.py compare before.json after.json

It needs no GPU. An entry is named `device problem solver`, or `device problem solver config`, where the
config is the first guess or one drawn from the solver's space. After rewording a kernel, record both
sides with `--compile`, and compare them with `--ignore sources`.
"""

import argparse
import json
import re
import sys
import zlib
from collections import Counter
from functools import cache
from pathlib import Path
from unittest import mock

import workbench as wb
from workbench.core.files import digest
from workbench.engines.compiling import compile_kernel
from workbench.engines.cuda.cubin import sections
from workbench.engines.cuda.tensor_map import TensorMap
from workbench.engines.registry import find_device
from workbench.engines.sources import shipped_source
from workbench.graph.fusion import problems_of
from workbench.solvers.base import InvokeParams
from workbench.solvers.registry import BUILT_IN
from workbench.workloads.graph.device_reference import reference_sources

TESTS = Path(__file__).parent.parent / "tests/solvers"
# Unless --all is given, a device takes one problem in this many.
SAMPLING = {"sm_75": 16, "sm_80": 8, "sm_90": 2, "cpu": 3}
# The tests' cases are small, so these add problems that fill a GPU.
SUITES = (
    "--matmul --dt=bf16 --stag=ab --wtag=ba --dtag=ab 4096x4096:4096x4096 64x8192:8192x8192 "
    "777x2048:2048x50257 4095x4099:4099x4097 65536x256:256x32768",
    "--matmul --dt=bf16 --wtag=ab --bia-dt=bf16 --attr-post-ops=gelu_tanh 3000x768:768x3072",
    "--matmul --wtag=ba --dt=f8_e4m3:f8_e4m3:bf16,s8:s8:s32,f32 2048x2048:2048x2048",
    "--matmul --dt=bf16:s4:bf16 --wtag=ba --attr-fpmath=bf16:true --attr-scales=wei:per_ocic:bf16:128x1 "
    "16x4096:4096x14336",
    "--conv --dt=f16 --stag=axb --wtag=axb --dtag=axb --dir=FWD_I,BWD_D,BWD_W "
    "mb32ic3ih224oc64oh112kh7sh2ph3 mb32ic128ih56oc128oh28kh3sh2ph1 g96mb32ic96ih56oc96oh56kh3ph1",
    "--bnorm --dt=f16 --tag=axb,abx --dir=FWD_D,BWD_DW --flags=CH mb32ic64ih56",
)
# Made-up addresses, far enough apart that every offset into a buffer can be told from the others.
CALL = InvokeParams(
    inputs=tuple(n << 40 for n in range(1, 17)),
    outputs=tuple(n << 40 for n in range(17, 25)),
    workspace=25 << 40,
    prepacked=26 << 40,
)
# The ELF sections of code and constants. CUDA's bank 4 is left out, as it lists every constexpr in the text.
CODE_SECTIONS = (b".text", b".rodata", b".data", b".nv.constant0", b".nv.constant2", b".nv.constant3")


class RecordingFunction:
    """Stands in for a loaded kernel. What `bind` returns describes the launch."""

    run_tasks = 27 << 40

    def __init__(self, position):
        self.position = position

    def bind(self, *arguments, grid=(1,), block=(1,), shared=0, stream=None, dependent_launch=False):
        geometry = f"grid={grid} block={block} shared={shared} dependent={dependent_launch}"
        return f"kernel {self.position}: {geometry} arguments={digest(repr(arguments))[:12]}"

    def most_clusters(self, blocks, threads, shared):
        return 120 // blocks


@cache
def problems():
    from attention_cases import ATTENTIONS
    from image_cases import IMAGE_CASES
    from solver_cases import CHAINS, MATMULS
    from type_cases import TYPED

    graphs = {name: case.graph() for name, case in (MATMULS | CHAINS | IMAGE_CASES | TYPED).items()}
    graphs |= {f"attention-{name}": case.graph() for name, case in ATTENTIONS.items()}
    for number, suite in enumerate(SUITES):
        graphs |= {f"suite{number}.{i}": item.graph for i, item in enumerate(wb.read_problems(suite))}
    return {name: problems_of(graph)[0] for name, graph in graphs.items()}


def devices():
    from solver_cases import made_up_gpu

    return {f"sm_{each}": made_up_gpu(each) for each in (75, 80, 90)} | {"cpu": find_device("cpu")}


def launches(solution):
    invoker = solution.factory([RecordingFunction(position) for position in range(len(solution.kernels))])
    # Only a driver can encode a tensor map, so its fields stand for it.
    with mock.patch.object(TensorMap, "encode", lambda *fields: repr(fields).encode()):
        own = [*invoker.prepack(CALL), *invoker.launches(CALL)]
    return own + (launches(solution.fp16_alt) if solution.fp16_alt else [])


def solver_entries(name, solver, problem, device):
    """Yields each entry's name, its facts and its kernels."""
    if refusal := solver.refusal(problem, device):
        yield name, {"refusal": refusal}, []
        return
    space = solver.space(problem, device)
    guesses = solver.guess(problem, device, space)
    knobs = {knob.id: knob.default for knob in space.knobs}
    listed = repr([space.config(point) for point in space.listing.points[[0, -1]]])
    facts = {
        "priority": solver.priority_for(problem, device),
        "space": digest(repr((knobs, space.all_values())), listed, space.listing.points.tobytes()),
        "guesses": [" ".join(map(str, guess.values())) for guess in guesses],
    }
    yield name, facts, []
    drawn = space.listing.points[zlib.crc32(name.encode()) % len(space.listing.points)]
    for label, config in (("guess", guesses[0]), ("drawn", space.config(drawn))):
        solution = solver.solution(problem, device, config)
        facts = {
            "config": solver.settings(config),
            "workspace": [solution.workspace_for_any_call, solution.prepacked_size],
            "launches": launches(solution),
        }
        yield f"{name} {label}", facts, solution.all_kernels


def entries(device_name, device, only, step):
    for case, problem in list(problems().items())[::step]:
        for solver in BUILT_IN:
            if solver.engine == device.engine and re.search(
                only, name := f"{device_name} {case} {solver.id}"
            ):
                yield from solver_entries(name, solver, problem, device)
        if device_name == "sm_90" and re.search(only, name := f"{device_name} {case} reference"):
            yield name, {}, reference_sources(problem)
    if device_name == "sm_90" and re.search(only, name := f"{device_name} meter"):
        yield name, {}, [shipped_source("cuda/runtime/meter.cu", "compare")]


def machine_code(source, device):
    binary = compile_kernel(source, device)
    code = [
        bytes(data) for name, data in sections(binary.path.read_bytes()) if name.startswith(CODE_SECTIONS)
    ]
    return " ".join([digest(*code)[:16], *re.findall(r"Used \d+ registers.*", binary.log)])


def record(options):
    sys.path.insert(0, str(TESTS))
    recorded = {}
    for device_name, device in devices().items():
        step = 1 if options.all else SAMPLING[device_name]
        for name, facts, kernels in entries(device_name, device, options.only, step):
            if kernels:
                facts["sources"] = [kernel.key for kernel in kernels]
            if kernels and options.compile and re.search(options.compile, name):
                facts["code"] = [machine_code(kernel, device) for kernel in kernels]
            recorded[name] = facts
    options.file.write_text(json.dumps(recorded, indent=1))
    print(f"Recorded {len(recorded)} entries.")


def compare(options):
    before, after = (json.loads(path.read_text()) for path in (options.before, options.after))
    compared, changed = Counter(), Counter()
    for name in before | after:
        old, new = before.get(name, {}), after.get(name, {})
        for fact in sorted((old.keys() | new.keys()) - set(options.ignore)):
            compared[fact] += 1
            if old.get(fact) != new.get(fact):
                changed[fact] += 1
                if changed[fact] <= options.shown:
                    print(f"{name}: {fact}\n  before: {old.get(fact)}\n  after:  {new.get(fact)}")
    for fact, count in compared.items():
        print(f"{fact}: {changed[fact]} of {count} differ")
    sys.exit(bool(changed))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    recording, comparing = commands.add_parser("record"), commands.add_parser("compare")
    recording.set_defaults(run=record)
    recording.add_argument("file", type=Path)
    recording.add_argument("--all", action="store_true", help="every problem on every device")
    recording.add_argument("--only", default="", metavar="REGEX", help="of `device problem solver`")
    recording.add_argument("--compile", metavar="REGEX", help="hash the machine code of these entries")
    comparing.set_defaults(run=compare)
    comparing.add_argument("before", type=Path)
    comparing.add_argument("after", type=Path)
    comparing.add_argument("--ignore", nargs="+", default=[], metavar="FACT", help="such as sources")
    comparing.add_argument("--shown", type=int, default=5, help="how many differences to print of each fact")
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
