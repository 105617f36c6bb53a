import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.problems.type_patterns import ALL_TYPES, select_types

FLAT = "(64,64,64):(16384,16384,16384):(16,16,16)"


def lines(**options):
    return wb.generate(**options).text.splitlines()[3:]


def sizes(line):
    src, wei = (list(map(int, part.split("x"))) for part in line.split()[-1].split(":"))
    assert src[:-2] == wei[:-2] and src[-1] == wei[-2]
    return (*src[:-1], wei[-1], src[-1])


def kind(line):
    return tuple(line.split()[:-1])


@pytest.mark.parametrize(
    ("patterns", "count"),
    {
        **{"*": 157, "*f16": 100, "*:[su]4:*": 40, "*f16:*:%0": 14, "f16": 52, "bf16": 52, "f32": 54},
        **{"f8*": 40, "*:*:%0": 39, "f32:f32:f32": 4, "f16:f16:f16": 1, "f16,bf16": 100},
    }.items(),
)
def test_patterns_select_as_many_as_in_synthdnn(patterns, count):
    assert len(select_types(patterns.split(","))) == count
    assert len({types[:3] for types in ALL_TYPES}) == 136


@pytest.mark.parametrize(
    ("pattern", "modes"),
    [
        ("f32:f32:f32(tf32)", ["tf32"]),
        ("f32:f32:f32(*f16)", ["bf16", "f16"]),
        ("f32:f32:f32(strict)", [""]),
        ("f32:f32:f32()", [""]),
        ("f32:s8:f16(tf32)", ["tf32:true"]),
        ("f32:*8:f16(strict:true)", ["strict:true"] * 2),
    ],
)
def test_the_fpmath_suffix(pattern, modes):
    assert [types.fpmath for types in select_types([pattern])] == modes


def test_the_default_seed_gives_synthdnns_shapes():
    found = lines(region=FLAT, types="*f16", samples=100)
    assert len(found) == 100
    assert list(map(sizes, found[:3])) == [(9200, 144, 1392), (15328, 192, 4176), (2128, 1648, 1120)]


def test_lines_have_synthdnns_form():
    options = {"layouts": "ab:ba:any", "region": "(96,320,512):(96,320,512):(1,1,1)", "samples": 1}
    start = "--reset --stag=ab --wtag=ba --dtag=any"
    assert lines(types="f16:f16:f32", **options) == [f"{start} --dt=f16:f16:f32  96x512:512x320"]
    assert lines(types="f16:s4:f16", **options) == [
        f"{start} --dt=f16:s4:f16 --attr-fpmath=f16:true 96x512:512x320"
    ]


@pytest.mark.parametrize(("rank", "layouts"), [(2, 18), (3, 75), (4, 1183)])
def test_a_product_has_each_kind_once_for_each_sample(rank, layouts):
    region = [[1] * (rank + 1), [999] * (rank + 1), [1] * (rank + 1)]
    found = lines(types="f16:f16:f16", iter_mode="product", region=region, samples=2)
    assert Counter(Counter(map(kind, found)).values()) == {2: layouts}


def test_zip_cycles_through_the_kinds():
    kinds = list(map(kind, lines(types="f32:f32:f32", layouts="abc:abc:abc", samples=10)))
    assert len(set(kinds)) == 4 and kinds[4:] == kinds[:6]


def test_the_billion_kinds_of_rank_6_are_not_listed():
    assert len(set(map(kind, lines(region=[[1] * 7, [9] * 7, [1] * 7], samples=50)))) == 50


@given(
    st.lists(st.tuples(st.integers(1, 40), st.integers(0, 30), st.integers(1, 16)), min_size=3, max_size=4)
)
def test_shapes_are_distinct_aligned_and_inside_the_region(axes):
    least, most, steps = zip(*((low, low + step + more, step) for low, more, step in axes), strict=True)
    legal = [{n for n in range(a, b + 1) if n % c == 0} for a, b, c in zip(least, most, steps, strict=True)]
    count = min(len(legal[0]) * len(legal[1]) * len(legal[2]), 40)
    found = list(map(sizes, lines(types="f16:f16:f16", region=(least, most, steps), samples=count)))
    assert len(set(found)) == count
    assert all(size in allowed for shape in found for size, allowed in zip(shape, legal, strict=True))


def test_the_command_writes_the_same_file_in_every_process(tmp_path):
    def run(hash_seed, *words):
        return subprocess.run(
            [sys.executable, "-m", "workbench", "matmul", "-s", "30", "-t", "*f16,u8", *words],
            cwd=Path(wb.__file__).parents[1],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            capture_output=True,
            text=True,
            check=True,
        ).stdout

    assert "generation complete" in run("1", "-b", str(tmp_path / "set"))
    assert run("2") == (tmp_path / "set").read_text() == wb.generate(samples=30, types=["*f16", "u8"]).text


def test_seeds_differ_and_the_file_reads_back(tmp_path):
    problems = wb.generate(samples=200, seed=1, batch_file=tmp_path / "set")
    assert [p.text for p in wb.read_problems(tmp_path / "set")] == [p.text for p in problems]
    assert all(p.graph for p in problems)
    assert lines(samples=5, seed=1) == lines(samples=5, seed=1) != lines(samples=5, seed=2)


def test_one_pattern_of_several_that_selects_nothing_warns():
    with pytest.warns(UserWarning, match="'fp16'"):
        assert len(select_types(["f64", "fp16"])) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"types": "f64:s4:*"}, "No type configuration matches"),
        ({"types": "f16:f16:f16(tf32)"}, "No type configuration matches"),
        ({"types": ""}, "types is empty"),
        ({"types": "f16:f16"}, "dt or src:wei:dst"),
        ({"types": "*:*:%3"}, "%0"),
        ({"types": 16}, "must be text"),
        ({"layouts": "abc:abc"}, "stag:wtag:dtag"),
        ({"layouts": "ab:ab:ab"}, "rank 3"),
        ({"iter_mode": "prod"}, "Did you mean 'product'"),
        ({"region": "(1,1,1):(9,9,9)"}, "Cannot read the region"),
        ({"region": "(1,1):(9,9):(1,1)"}, "not 2"),
        ({"region": "(1,1,1):(9,9,9,9):(1,1,1)"}, "3, 4 and 3"),
        ({"region": "(1,10,1):(9,9,9):(1,1,1)"}, "minimum for n"),
        ({"region": "(1,1,1):(9,9,9):(1,1,16)"}, "no size for k"),
        ({"region": "(1,1,1):(9,9,9):(0,1,1)"}, "at least 1"),
        ({"region": "(1,1,1):(9,9,9):(1,1,1)"}, "holds 729"),
        ({"samples": 0}, "at least 1"),
        ({"iter_mode": "product"}, "11,775,000 problems"),
        ({"seed": "x"}, "seed must be"),
    ],
)
def test_bad_options_are_refused_and_leave_the_file_alone(tmp_path, options, message):
    (tmp_path / "set").write_text("mine")
    with pytest.raises(wb.Error, match=message):
        wb.generate(batch_file=tmp_path / "set", **options)
    assert (tmp_path / "set").read_text() == "mine"
