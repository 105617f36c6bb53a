import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from plan_helpers import chain_graph, made_up_gpu, matmul_graph, scale_kernel

import workbench as wb
from workbench.engines.compiling import usable_cores
from workbench.engines.cuda.nvcc import find_nvcc
from workbench.engines.registry import find_device
from workbench.engines.sources import KernelSource
from workbench.plans.choosing import by_heuristic
from workbench.plans.shipping.cuda_source import CudaSource
from workbench.plans.shipping.inlining import in_namespace
from workbench.solvers.registry import all_solvers
from workbench.tensors.dtypes import numpy_dtype
from workbench.workloads.search_spaces import Request


def graph_of(operation, *shapes, dtype="f16", layout="any", **options):
    g = wb.Graph(operation)
    tensors = [g.tensor(f"t{i}", shape, dtype, layout=layout) for i, shape in enumerate(shapes)]
    g.output("y", getattr(g, operation)(*tensors, **options))
    return g


def quantised():
    g = wb.Graph("quantised")
    x, w = g.tensor("x", (2, 512), "f16"), g.tensor("w", (512, 64), "s4", layout="ba", constant=True)
    g.output("y", g.matmul(x, w, scales=g.tensor("scales", (4, 64), "f16")))
    return g


def layer():
    g = wb.Graph("layer")
    x, w = g.tensor("x", (128, 256), "f16"), g.tensor("w", (256, 256), "f16")
    g.output("y", g.softmax(g.gelu_erf(g.rms_norm(x) @ w) @ w))
    return g


def rotary():
    return graph_of("rotary", (2, 4, 33, 64), (33, 32), (33, 32))


def attention(queries, keys):
    return graph_of("attention", (2, 4, queries, 64), (2, 2, keys, 64), (2, 2, keys, 64))


def conv(channels, groups=1):
    shapes = (2, channels, 14, 14), (64, channels // groups, 3, 3)
    return graph_of("conv", *shapes, layout="acdb", padding=1, groups=groups)


# A graph, its solver, and the knobs that make it launch in some way of its own.
CASES = {
    "wgmma": (lambda: matmul_graph("f16", 512, 256, 512), "cuda_wgmma", {"cluster_m": 2, "cluster_n": 2}),
    "wgmma_stream_k": (
        lambda: matmul_graph("f16", 300, 2048, 512),
        "cuda_wgmma",
        {"block_m": 152, "block_n": 128, "stream_k": 1},
    ),
    "wgmma_conv": (lambda: conv(64), "cuda_wgmma", {}),
    "mma_split": (lambda: matmul_graph("f16", 64, 2048, 64), "cuda_mma", {"split_k": 4}),
    "simt": (matmul_graph, "cuda_simt", {}),
    "prepacked": (quantised, "cuda_skinny", {}),
    "quantised": (quantised, "cuda_quantised", {}),
    "repack": (lambda: matmul_graph("f16", 77, 131, 67), "cuda_repack", {}),
    "grouped": (lambda: conv(64, groups=16), "cuda_grouped", {}),
    "im2col": (lambda: conv(3), "cuda_im2col", {}),
    "direct": (lambda: conv(3), "cuda_direct", {}),
    "depthwise": (lambda: conv(64, groups=64), "cuda_depthwise", {}),
    "pointwise": (lambda: graph_of("gelu_erf", (77, 33)), "cuda_pointwise", {}),
    "rotary": (rotary, "cuda_rotary", {}),
    "rows": (lambda: graph_of("softmax", (4, 65536)), "cuda_rows", {"split": 4}),
    "channels": (lambda: graph_of("sum", (8192, 64), axes=0), "cuda_channels", {"split": 33}),
    "attention_wgmma": (lambda: attention(256, 256), "cuda_attention_wgmma", {}),
    "attention_mma": (lambda: attention(77, 99), "cuda_attention_mma", {}),
    "attention_general": (lambda: attention(7, 9), "cuda_attention_general", {}),
    "decode": (lambda: attention(1, 2048), "cuda_attention_decode", {"split": 4, "cluster": 0}),
    "layer": (layer, None, {}),
}


def arguments_of(case):
    make, solver, knobs = CASES[case]
    return make(), solver, {f"{solver}.{name}": value for name, value in knobs.items()}


def for_made_up_gpu(stem, graph, solver=None, knobs=None):
    request = Request.of(graph, "cuda", solver)
    catalog = request.catalog(made_up_gpu())
    tasks = catalog.tasks(catalog.check(knobs), only_set=True)
    chosen = {task.workload: by_heuristic(task.search_spaces) for task in tasks}
    kernel = SimpleNamespace(most_clusters=lambda blocks, threads, shared: 132 // blocks)
    decisions = [chosen[step.workload] for step in request.program.steps]
    return CudaSource(stem, request.program, decisions, lambda source: kernel)


def nvcc(folder, *arguments):
    if not (found := find_nvcc()):
        pytest.skip("nvcc is missing")
    # The wheels keep the runtime in lib, where nvcc looks only in lib64.
    libraries = [f"-L{headers.parent / 'lib'}" for headers in found.folders]
    result = subprocess.run([found.path, *libraries, *arguments], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def build_as_its_header_says(header):
    (command,) = re.findall(r"nvcc (.*)", header.read_text())
    if header.stem == "wgmma_conv":  # the flag that people type, which also makes PTX for plain sm_90
        command = re.sub(r"-gencode \S+", "-arch=sm_90a", command)
    return nvcc(header.parent, *shlex.split(command))


def test_the_cases_cover_every_cuda_solver():
    assert {each.id for each in all_solvers() if each.engine == "cuda"} <= {
        each[1] for each in CASES.values()
    }


def test_nvcc_builds_an_export_and_a_program_gets_errors_as_values(tmp_path):
    code = for_made_up_gpu("2 gemms", *arguments_of("wgmma"))
    (tmp_path / "2 gemms.cu").write_text(code.source())
    (tmp_path / "2 gemms.h").write_text(code.header())
    (tmp_path / "main.c").write_text(
        '#include "2 gemms.h"\n'
        "int main(void) { return plan_2_gemms_launch((void*)16, (void*)8, (void*)16, 0, 0); }\n"
    )
    assert "warning" not in build_as_its_header_says(tmp_path / "2 gemms.h")
    nvcc(tmp_path, "--no-device-link", "main.c", "2 gemms.o", "-o", "main")
    assert subprocess.run([tmp_path / "main"]).returncode == 1  # cudaErrorInvalidValue
    assert "in_w: f16, shape [256, 512], strides [512, 1], 262144 bytes" in code.header()


def test_constant_weights_get_a_function_of_their_own():
    header = for_made_up_gpu("q", *arguments_of("prepacked")).header()
    assert "cudaError_t q_prepack(const void* in_w, void* prepacked, cudaStream_t stream);" in header
    assert "void* out_y, const void* prepacked, void* workspace, cudaStream_t stream);" in header
    assert f"#define Q_PREPACKED_BYTES {512 * 64 // 2}ull" in header


def test_a_tensors_name_cannot_become_code():
    g = wb.Graph("*/ oops")
    g.output("int", g.tensor("a.b */", (8,)) + g.tensor("a b", (8,)))
    header = for_made_up_gpu("sum", g, "cuda_pointwise").header()
    assert "sum_launch(const void* in_a_b, const void* in_a_b_1, void* out_int, " in header
    assert header.count("*/") == 1


def test_a_header_under_a_false_condition_is_still_included_later(tmp_path):
    headers = {"a.h": "#pragma once\nconstexpr int a = VALUE;\n"}
    text = '#if 0\n#include "a.h"\n#endif\n#include "a.h"\n#include "a.h"\nvoid kernel() {}\n'
    both = [
        in_namespace(KernelSource("k.cu", text, "kernel", headers, {"VALUE": value}), f"n{value}")
        for value in (1, 2)
    ]
    (tmp_path / "both.cpp").write_text("".join(both) + "static_assert(n1::a == 1 && n2::a == 2);\n")
    nvcc(tmp_path, "-std=c++17", "-Xcompiler=-fsyntax-only", "-c", "both.cpp")


@pytest.mark.parametrize(
    ("subject", "name", "words"),
    [
        (chain_graph(1), "plan.cu", "this is for the cpu engine"),
        (chain_graph(1), "plan.c", "only a plan for the cuda engine"),
        (scale_kernel("cpu"), "plan.cu", "is your own code"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(tmp_path, subject, name, words):
    with pytest.raises(wb.Error, match=words):
        wb.plan(subject, engine="cpu").export(tmp_path / name)
    assert not list(tmp_path.glob("plan.*"))


PROGRAM = """
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <vector>

#define CHECK(call) if (cudaError_t e = (call)) printf("%s: %s\\n", #call, cudaGetErrorName(e)), exit(1)

void* poisoned(size_t size) {
  void* memory = nullptr;
  if (size) { CHECK(cudaMalloc(&memory, size)); CHECK(cudaMemset(memory, 0xff, size)); }
  CHECK(cudaDeviceSynchronize());
  return memory;
}

void* load(const char* path) {
  std::ifstream file(path, std::ios::binary);
  std::vector<char> bytes(std::istreambuf_iterator<char>(file), {});
  void* memory = poisoned(bytes.size());
  CHECK(cudaMemcpy(memory, bytes.data(), bytes.size(), cudaMemcpyHostToDevice));
  CHECK(cudaDeviceSynchronize());
  return memory;
}

template <class Launch> void run(const char* path, size_t size, cudaStream_t stream, Launch launch) {
  std::ofstream file(path, std::ios::binary);
  void *called = poisoned(size), *replayed = poisoned(size);
  CHECK(launch(called));
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK(launch(replayed));
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&replay, graph, 0));
  CHECK(cudaGraphLaunch(replay, stream));
  CHECK(cudaStreamSynchronize(stream));
  std::vector<char> bytes(size);
  for (void* result : {called, replayed}) {
    CHECK(cudaMemcpy(bytes.data(), result, size, cudaMemcpyDeviceToHost));
    file.write(bytes.data(), size);
  }
}

int main() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
"""


def build_program(folder, graphs):
    """One program of all the exports. It writes each result twice: as called, and from a CUDA graph."""
    lines = [*(f'#include "{case}.h"' for case in graphs), PROGRAM]
    for case, graph in graphs.items():
        buffers, macro = [*graph.inputs, "y"], case.upper()
        lines += ["{", *(f'void* {name} = load("{case}.{name}");' for name in graph.inputs)]
        lines.append(f"void* workspace = poisoned({macro}_WORKSPACE_BYTES);")
        if "_prepack" in (folder / f"{case}.h").read_text():
            buffers.append("packed")
            lines.append(f"void* packed = poisoned({macro}_PREPACKED_BYTES);")
            lines.append(f"CHECK({case}_prepack(w, packed, stream));")
        launch = f"[&](void* y) {{ return {case}_launch({', '.join(buffers)}, workspace, stream); }}"
        lines += [f'run("{case}.y", {graph.outputs["y"].spec.span_bytes}, stream, {launch});', "}"]
    (folder / "main.cpp").write_text("\n".join([*lines, "}\n"]))
    with ThreadPoolExecutor(usable_cores()) as pool:
        logs = list(pool.map(build_as_its_header_says, (folder / f"{case}.h" for case in graphs)))
    nvcc(folder, "--no-device-link", "main.cpp", *(f"{case}.o" for case in graphs), "-o", "main")
    return "".join(logs)


@pytest.mark.gpu
@pytest.mark.parametrize("names", [list(CASES)[first::3] for first in range(3)], ids=lambda names: names[0])
def test_a_cpp_program_gets_the_same_bits_as_each_plan(tmp_path, names):
    random, graphs, expected = np.random.default_rng(0), {}, {}
    if (capability := find_device("cuda").capability) < 80:
        pytest.skip("most of the cases need tensor cores")
    cases = [case for case in names if capability == 90 or "wgmma" not in case]
    for case in cases:
        graph, solver, knobs = arguments_of(case)
        plan = wb.plan(graph, engine="cuda", solver=solver, knobs=knobs, history=False)
        inputs = {name: tensor.spec.empty() for name, tensor in graph.inputs.items()}
        for name, tensor in graph.inputs.items():
            inputs[name][...] = random.uniform(-2, 2, tensor.shape).astype(numpy_dtype(tensor.dtype))
            (tmp_path / f"{case}.{name}").write_bytes(inputs[name].ravel("K").tobytes())
        result = plan(inputs)["y"]
        assert np.isfinite(result).all() and result.any()
        graphs[case], expected[case] = graph, result.ravel("K").tobytes()
        plan.export(tmp_path / f"{case}.cu")
    build_program(tmp_path, graphs)
    subprocess.run([tmp_path / "main"], cwd=tmp_path, check=True, timeout=60)
    assert [case for case in cases if (tmp_path / f"{case}.y").read_bytes() != 2 * expected[case]] == []
