"""CUDA files as people have them compile without an edit, and without a GPU."""

import re
import shutil

import numpy as np
import pytest
from tuning.twins import sweep

import workbench as wb
from workbench.engines.cuda import nvcc, nvrtc
from workbench.engines.cuda.compiler import find_disassembler
from workbench.engines.cuda.toolkit import find_programs
from workbench.history.store.code import TrialCode

pytest.importorskip("cuda.bindings.nvrtc")
needs_nvcc = pytest.mark.skipif(not find_programs("nvcc"), reason="There is no nvcc")

Y = np.zeros(32, "f4")
STORE = "__global__ void k(float *y) { y[threadIdx.x] = %s; }\n"
MAIN = "int main() { k<<<1, 32>>>(nullptr); }\n"
SEVEN = "1088421888"  # as PTX stores 7.0f

# In the manner of a project that keeps a reference, several kernels and a benchmark in one file.
PROGRAM = r"""
#include <stdio.h>
#include <vector>
#include "../common/check.h"
#define ITEMS 4
namespace demo {
static __constant__ float weights[2];
namespace {
template <typename T, int THREADS, bool IS_WEIGHTED = true>
__global__ void __launch_bounds__(THREADS) scale(T *y, const T *__restrict__ x, int n) {
    extern __shared__ float staged[];
    #pragma unroll ITEMS
    for (int item = 0; item < ITEMS; item++) {
        int i = (blockIdx.x * ITEMS + item) * THREADS + threadIdx.x;
        staged[threadIdx.x] = i < n ? x[i] : 0;
        if (i < n) y[i] = staged[threadIdx.x] * (IS_WEIGHTED ? weights[0] : 1) + weights[1];
    }
}
}
}
__global__ void large(float *y) { __shared__ float all[ITEMS * 8000]; all[threadIdx.x] = *y; y[1] = all[7]; }
std::vector<float> reference(std::vector<float> x, int THREADS) { return {x[0] * THREADS, '}'}; }
int main() { std::vector<float> x(4); CHECK(cudaDeviceSynchronize()); printf("%f\n", reference(x, 1)[0]); }
"""


def kernel(source, name="k", **options):
    return wb.Kernel(source, name, **{"args": {"y": Y}, "block": 32, "grid": 1} | options)


def program(folder, check="#define CHECK(call) (call)\n"):
    for name, text in {"run #2/scale (1).cu": PROGRAM, "common/check.h": f"// µs\n{check}"}.items():
        (folder / name).parent.mkdir()
        (folder / name).write_bytes(text.replace("\n", "\r\n").encode("cp1252"))
    x = np.arange(1000, dtype="f4")
    return wb.Kernel(
        str(folder / "run #2/scale (1).cu"),
        "scale",
        args={"y": 0 * x, "x": x, "n": len(x)},
        constants={"weights": np.array([2, 1], "f4")},
        expect=2 * x + 1,
        knobs={"THREADS": [64, 256], "ITEMS": [1, 2]},
        block="THREADS",
        grid="ceil_div(n, THREADS * ITEMS)",
        shared="4 * THREADS",
    )


@pytest.mark.parametrize(
    "source",
    [
        "#include <stdio.h>\n#include <algorithm>\n#include <cublas_v2.h>\n" + STORE % "T",
        "#include <float.h>\n" + STORE % "fminf(INFINITY, FLT_MAX) * M_PI * (uint)T * (uint32_t)1",
        "typedef unsigned long uint64_t;\n#define INFINITY 1e30f\n" + STORE % "(uint64_t)T * INFINITY",
        "#if 0\n#include BACKEND\n#endif\n" + STORE % "T",
        "#include <cooperative_groups.h>\n" + STORE % "cooperative_groups::this_thread_block().size() * T",
        "#include <stdint.h>\n#include <mma.h>\n#include <cuda/barrier>\n" + STORE % "(int64_t)T",
        "#include <cub/cub.cuh>\n" + STORE % "T * sizeof(cub::WarpReduce<float>::TempStorage)",
    ],
    ids=["host headers", "familiar names", "its own names", "dead code", "groups", "barrier", "cub"],
)
def test_nvrtc_takes_familiar_names_and_cudas_headers(source):
    compiled = kernel(source, knobs={"T": [1, 2]}).compile()
    assert compiled.compiler.startswith("NVRTC") and compiled.registers > 0


def test_the_familiar_names_have_the_values_that_numpy_gives_them():
    values = {
        **{"FLT_MAX": np.finfo("f4").max, "FLT_MIN": np.finfo("f4").tiny, "FLT_EPSILON": np.finfo("f4").eps},
        **{
            "M_1_PI": 1 / np.pi,
            "M_2_SQRTPI": 2 / np.sqrt(np.pi),
            "M_LN2": np.log(2),
            "M_LOG2E": np.log2(np.e),
        },
        **{"INT_MIN": -(2**31), "UINT_MAX": 2**32 - 1, "UCHAR_MAX": 255, "INT64_MIN": -(2**63)},
    }
    checks = [f"static_assert({name} == {float(value).hex()});" for name, value in values.items()]
    compiled = kernel("\n".join([*checks, "static_assert(INFINITY > DBL_MAX);", STORE % "NAN"])).compile()
    assert compiled.compiler.startswith("NVRTC")


@needs_nvcc
def test_a_whole_program_goes_to_nvcc(tmp_path):
    compiled = program(tmp_path).compile({"THREADS": 256, "ITEMS": 2}, arch="sm_80")
    assert compiled.compiler.startswith("nvcc") and compiled.spill_bytes == 0
    assert ".maxntid 256" in compiled.ptx and ".target sm_80" in compiled.ptx


def test_host_code_is_left_out_if_its_headers_are_missing(tmp_path):
    check = """#include <helper_cuda.h>
    #include "absent.h"
    static absent::Handle handle = {1, 2};
    struct Timer { absent_event start; void stop(); };
    void Timer::stop() { absent_record(start); }
    extern "C" void check(absent::Status<int> status) {
    #define CHECK(call) check(call)
    }"""
    with pytest.warns(UserWarning, match="absent.h was not found") as caught:
        compiled = program(tmp_path, check).compile()
    assert len(caught) == 1 and compiled.compiler.startswith("NVRTC") and "main" not in compiled.source


@pytest.mark.filterwarnings("ignore:absent.h")
@pytest.mark.parametrize("rest", ["", MAIN])
def test_a_missing_header_that_the_kernel_needs_is_named(rest, monkeypatch):
    monkeypatch.setattr(nvcc, "find_programs", lambda name: [])
    with pytest.raises(wb.Error, match=r"absent\.h"):
        kernel('#include "absent.h"\n' + STORE % "from_header()" + rest).compile()


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("namespace a::b { static " + STORE % 7 + "}", "k"),
        ("namespace a { " + STORE % 1 + "} namespace b { " + STORE % 7 + "}", "b::k"),
        ("__global__ void k(double *y) {} __global__ void k(float *y, int n) {}" + STORE % 7, "k"),
        ("template <class T, int N = 7> __global__ void k(T *y) { y[0] = N; }", "k"),
        ("template <int N> __global__ void k(int *y) {} template <int N> " + STORE % "N", "k<7>"),
        ('#define MAKE(v) extern "C" __global__ void k_##v(float *y) { *y = v; }\nMAKE(1) MAKE(7)', "k_7"),
    ],
)
def test_a_name_finds_its_kernel(source, name):
    assert SEVEN in kernel(source, name).compile().ptx


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("namespace a { " + STORE % 1 + "} namespace b { " + STORE % 7 + "}", "a::k, b::k"),
        ("template <int BM, int BN> " + STORE % 1, r"BM has no value.*'k<BM, BN>'"),
        ("__global__ void k(int *y) {} __global__ void k(double *y) {}", r"(?s)overloads.*k\(int \*\)"),
        ("__global__ void j(float *y) {} void k(float *y) {}", "not __global__. The kernels are: j"),
    ],
)
def test_a_name_that_finds_no_one_kernel_is_refused(source, words):
    with pytest.raises(wb.Error, match=words):
        kernel(source)


def test_a_plain_mistake_is_reported_by_nvrtc_alone(monkeypatch):
    monkeypatch.setattr(nvcc.Nvcc, "ptx", lambda *_: pytest.fail("nvcc ran"))
    with pytest.raises(wb.Error, match=r'kernel\.cu\(2\): error: expected a ";"') as caught:
        kernel("#include <stdio.h>\n" + STORE % "1 2").compile()
    assert "nvcc" not in str(caught.value)


@needs_nvcc
def test_the_compiler_is_chosen_once(monkeypatch):
    trials, check = [], nvrtc.syntax_errors
    monkeypatch.setattr(nvrtc, "syntax_errors", lambda *each: trials.append(each) or check(*each))
    subject = kernel(STORE % "V" + MAIN, knobs={"V": range(20)})
    assert not trials
    for _ in range(2):
        solver = subject.snapshot()[1]
        assert all(solver.specialise({"V": value}).compiler.startswith("nvcc") for value in range(20))
    assert len(trials) == 1


@needs_nvcc
def test_one_config_that_needs_nvcc_takes_them_all_there():
    source = "#if V == 1\n#include <complex>\n#endif\n" + STORE % 1
    assert (
        kernel(source, knobs={"V": [0, 1, 2]}).snapshot()[1].specialise({"V": 0}).compiler.startswith("nvcc")
    )


def test_pypis_nvcc_serves_where_none_is_on_path(tmp_path, monkeypatch):
    if not any("site-packages" in path for path in find_programs("nvcc")):
        pytest.skip("The nvcc extra is not installed")
    for program_name in ("gcc", "g++"):
        (tmp_path / program_name).symlink_to(shutil.which(program_name))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "site-packages" in nvcc.find_nvcc().path
    assert kernel(STORE % 7 + MAIN, flags="-O3 -arch sm_70 -lcublas").compile().registers > 0


def test_a_missing_nvcc_is_named_with_its_command(monkeypatch):
    monkeypatch.setattr(nvcc, "find_programs", lambda name: [])
    with pytest.raises(wb.Error, match=r"pip install .*\[nvcc\]"):
        kernel(STORE % 1 + MAIN).compile()


@pytest.mark.parametrize("flag", ["-ccbin=./program", "-DA=$(program)", "-Xcompiler=-wrapper,program"])
def test_a_stored_trials_flags_cannot_run_a_program(flag):
    source = wb.KernelSource("k.cu", STORE % 1, "k", flags=("-O3", flag), compiler="nvcc 13.0")
    with pytest.raises(wb.Error, match="can run any program"):
        _ = TrialCode((source,), "cuda", "sm_90").ptx


def test_compile_gives_the_listings_and_the_spills():
    source = """__global__ void __launch_bounds__(1024, 2) k(float *y) {
        float held[HELD];
        for (int i = 0; i < HELD; i++) held[i] = y[i];
        for (int turn = 0; turn < y[0]; turn++)
            _Pragma("unroll") for (int i = 0; i < HELD; i++) held[i] *= held[(i + 1) % HELD];
        for (int i = 0; i < HELD; i++) y[i] = held[i];
    }"""
    subject = kernel(source, knobs={"HELD": [1, 2, 48]}, where="HELD > 1")
    light, heavy = subject.compile(), subject.compile({"HELD": 48})
    assert "#define HELD 2" in light.source and re.search(r"\.target sm_90\b", light.ptx)
    assert light.spill_bytes == 0 < heavy.spill_bytes and f"Used {heavy.registers} registers" in heavy.log
    assert not find_disassembler() or "STL" in heavy.sass
    for options, words in (({"config": {"HOLD": 1}}, "Did you mean 'HELD'"), ({"arch": 90}, "sm_80")):
        with pytest.raises(wb.Error, match=words):
            subject.compile(**options)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*was not found")
@pytest.mark.parametrize(("check", "compiler"), [("", "nvcc"), ("#include <absent.h>\n", "NVRTC")])
def test_a_whole_program_is_swept_planned_called_and_reported(check, compiler, tmp_path):
    subject = program(tmp_path, f"{check}#define CHECK(call) (call)\n")
    result = sweep(subject)
    assert list(result.frame.status) == ["ok"] * 4, list(result.frame.message)
    assert all(name.startswith(compiler) for name in result.frame.compiler)
    assert ".entry" in result.code().ptx
    plan = wb.plan(subject)
    assert not plan.notes
    x = np.ones(1000, "f4")
    np.testing.assert_array_equal(plan(x=x)["y"], 3 * x)
    wb.report(result, tmp_path / "report.html")
    assert compiler in (tmp_path / "report.html").read_text()
