"""C and C++ files as people have them, and the headers that a verdict depends on."""

import shutil

import numpy as np
import pytest
from tuning.twins import statuses, sweep, twin

import workbench as wb

Y = np.zeros(1, "f4")

PROGRAM = """
#include <array>
#include <cstdio>
float offset[1];
void defined_elsewhere();
namespace demo {
template <typename T> T remembered() { static T value = V; return value; }
void k(double *y) {}
template <int V2> static void k(float *y) {
    *y = std::array<float, V2>().size() + remembered<int>() + *offset;
}
}
int main() { defined_elsewhere(); std::puts("done"); }
"""


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_cpp_program(compiler, monkeypatch, tmp_path):
    monkeypatch.setenv("CC", shutil.which(compiler) or pytest.skip(f"There is no {compiler}"))
    (tmp_path / "k (1).cpp").write_text(PROGRAM)
    options = {"knobs": {"V": [1, 2], "V2": [3]}, "constants": {"offset": Y + 10}, "expect": [15]}
    frame = sweep(wb.Kernel(str(tmp_path / "k (1).cpp"), "k", args={"y": Y}, **options)).frame
    assert statuses(frame) == {1: "wrong", 2: "ok"}, list(frame.message)


@pytest.mark.parametrize(
    "source",
    [
        'extern "C" float k(float *y) { y[0] = 1; return 0; }',
        "static inline void k(float *y) { y[0] = 1; }",
        "#include <mpi_absent.h>\nvoid k(float *y) { y[0] = 1; }\nint main() { MPI_Init(0, 0); }",
    ],
)
@pytest.mark.filterwarnings("ignore:.*was not found")
def test_any_linkage(source):
    assert list(sweep(wb.Kernel(source, "k", args={"y": Y}, expect=[1])).frame.status) == ["ok"]


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        ('#ifdef __cplusplus\nextern "C"\n#endif\nvoid k(float *restrict y) { int new = 1; }', ""),
        ('#include <stdio.h>\nvoid k(float *y) { puts("std::vector"); asm("" ::"r"(y)); }', ""),
        ("void k(float *y) { float &first = *y; }", "c++"),
        ("#include <cmath>\nvoid k(float *y) {}", "c++"),
    ],
)
def test_text_is_cpp_only_if_it_has_to_be(text, dialect):
    assert wb.Kernel(text, "k", args={"y": Y}).read_source()[0].dialect == dialect


def test_c_compiles_but_has_no_ptx():
    compiled = wb.Kernel("void k(float *y) {}", "k", args={"y": Y}).compile()
    assert compiled.registers is None
    with pytest.raises(wb.Error, match="has no PTX"):
        _ = compiled.ptx


def test_an_edit_behind_a_computed_include_measures_again(engine, tmp_path):
    (tmp_path / "ways").mkdir()
    for name, text in {
        "a.h": "#define E 1",
        "b.h": '#include "../inner.h"',
        "../inner.h": "#define E 2",
    }.items():
        (tmp_path / "ways" / name).write_text(text)
    source = """#define QUOTED(path) #path
    #define HEADER(way) QUOTED(ways/way.h)
    #include HEADER(WAY)
    KERNEL k(float *y) { y[0] = E; }"""
    kernel = twin(
        engine, source, "k", args={"y": Y}, knobs={"WAY": ["a", "b"]}, expect=[2], include_dirs=tmp_path
    )
    assert statuses(sweep(kernel).frame, "WAY") == {"a": "wrong", "b": "ok"}
    (tmp_path / "inner.h").write_text("#define E 3")
    assert statuses(sweep(kernel).frame, "WAY") == {"a": "wrong", "b": "wrong"}


@pytest.mark.parametrize("language", ["cpu", "cuda"])
@pytest.mark.parametrize("spelling", ['"{}/e.h"', "<e.h>", '"../{.name}/e.h"', "<outer.h>"])
def test_every_header_that_the_compiler_reads_is_in_the_key(language, spelling, tmp_path, monkeypatch):
    (tmp_path / "outer.h").write_text('#define INNER "e.h"\n#include INNER\n')
    if spelling == "<outer.h>":
        monkeypatch.setenv("CPATH", str(tmp_path))
    source = f"#define HEADER {spelling.format(tmp_path)}\n#include HEADER\nKERNEL k(float *y) {{ *y = E; }}"
    folders, keys = [tmp_path] * (spelling != "<outer.h>"), []
    for value in (0, 1, 0):
        (tmp_path / "e.h").write_text(f"#define E {value}")
        keys.append(twin(language, source, "k", args={"y": Y}, include_dirs=folders).read_source()[0].key)
    assert keys[0] == keys[2] != keys[1]
