"""A precompiled header changes neither a binary nor a message."""

import re

import pytest

from workbench.core.errors import CompileError
from workbench.core.folders import cache_folder
from workbench.engines.cpu import compiler as system
from workbench.engines.cuda import nvrtc
from workbench.engines.precompiled import for_nvrtc
from workbench.engines.precompiled.preamble import preamble, spelt
from workbench.engines.registry import get_backend
from workbench.engines.sources import KernelSource

A, B = "#include <a.h>\n", "#include <b.h>\n"


@pytest.mark.parametrize(
    ("text", "header", "expected"),
    [
        (f"// note\n{A}#define X 1\n{B}#define Y 2\nint y;", "", f"{A}#define X 1\n{B}"),
        (f"{A}int x;\n{B}", "", A),
        (f"{A}#define X (KNOB + 1)\n{B}", "", A),
        (f"{A}#if KNOB\n{B}#endif", "", A),
        (f'#include "own.h"\n{B}', f"#ifndef OWN\n#define OWN\n{A}#endif", A + B),
        (f'#include "own.h"\n{B}', f"#pragma once\n{A}int x;", A),
        (f'#include "own.h"\n{B}', f"#ifndef KNOB\n#define KNOB\n{A}#endif", ""),
        (f'#include "own.h"\n{B}', f"#ifndef OWN\n#define OWN\n#else\n{A}#endif", ""),
        (f'#include "absent.h"\n{B}', "", ""),
    ],
)
def test_only_lines_that_no_knob_can_affect_are_moved(text, header, expected):
    assert spelt(preamble(KernelSource("k.c", text, "k", {"own.h": header}, {"KNOB": 1}))) == expected


def test_c_gives_the_same_library_and_follows_an_edit_of_the_header(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "cache"))
    header = tmp_path / "myintrin.h"

    def source(**defines):
        text = "#include <myintrin.h>\nvoid k(float *y) { *y = SCALE * V; }"
        return KernelSource("k.c", text, "k", defines={"V": 1} | defines, flags=(f"-I{tmp_path}",))

    for scale in ("2", "30"):
        header.write_text(f"#ifndef DOUBLED\n#define SCALE {scale}\n#else\n#define SCALE 7\n#endif\n")
        for each in (source(), source(V=2), source(DOUBLED=1)):
            assert system.SystemCompiler().compile(each, "any")[0] == system._build(each)[0]
    assert len(list(cache_folder().glob("headers/*/*.gch"))) == 1
    with pytest.raises(CompileError, match="oops") as caught:
        system.SystemCompiler().compile(source(V="oops"), "any")
    assert str(caught.value) == system._build(source(V="oops"))[1]


def test_nvrtc_gives_the_same_cubin_and_log():
    pytest.importorskip("cuda.bindings")
    if nvrtc.nvrtc_version() < (12, 8):
        pytest.skip("NVRTC has precompiled headers from 12.8")
    compiler, text = get_backend("cuda").compiler, "__global__ void k(half *y) { *y = *y + half(V); }"

    def source(**defines):
        return KernelSource("k.cu", f"#include <cuda_fp16.h>\n{text}", "k", defines={"V": 1} | defines)

    for each in (source(), source(V=2)):
        quick, plain = compiler.compile_in_place(each, "sm_80"), compiler.compile(each, "sm_80")
        assert (
            quick.code == plain.code and len({re.sub(r"[\d.]+ ms", "", e.log) for e in (quick, plain)}) == 1
        )
    assert for_nvrtc._hoisted(source(), {})
    with pytest.raises(CompileError, match=r"k\.cu\(2\)"):
        compiler.compile_in_place(
            source(__CUDA_NO_HALF_CONVERSIONS__=1, __CUDA_NO_HALF_OPERATORS__=1), "sm_80"
        )
