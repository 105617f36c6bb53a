"""Attention in problem sets: descriptors, tables, the generator and the shipped files."""

import shlex

import pytest

import workbench as wb
from workbench.core.folders import shipped
from workbench.graph.fusion import problems_of


def key_of(listed):
    (problem,) = problems_of(listed.graph)
    return problem.key


def test_a_descriptor_and_its_options_give_the_graph():
    options = "--dt=f16:f16:f32 --stag=acbd --causal=bottom_right --window=9 --scale=0.5 --bias=bool:9"
    (listed,) = wb.read_problems(f'{options} --kv-lengths=1 d64_q5k30_h8kvh2mb3dv32_n"layer*4"')
    g = wb.Graph()
    q = g.tensor("q", (3, 8, 5, 64), "f16", layout="acbd")
    k, v = g.tensor("k", (3, 2, 30, 64), "f16"), g.tensor("v", (3, 2, 30, 32), "f16")
    mask, lengths = g.tensor("mask", (3, 1, 1, 30), "u8"), g.tensor("lengths", (3,), "s32")
    g.output("y", g.attention(q, k, v, "bottom_right", 0.5, mask, 9, lengths), dtype="f32")
    assert (listed.name, listed.weight, listed.driver) == ("layer", 4, "attention")
    assert key_of(listed) == problems_of(g)[0].key == key_of(*wb.read_problems(listed.text))


def test_lists_multiply_and_drivers_mix():
    listed = wb.read_problems("--dt=bf16 8x8:8x8 --causal=0,1 --window=0,3:-1 h2q16d8 --reset mb2ic4ih4")
    assert [each.text for each in listed[1:-1]] == [
        f"--dt=bf16 {options}mb1h2q16d8"
        for options in ("", "--window=3:-1 ", "--causal=top_left ", "--causal=top_left --window=3:-1 ")
    ]
    assert [listed[0].driver, listed[-1].driver] == ["matmul", "bnorm"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("h8kvh3q16d8", "h8, must be a multiple of the KV heads, kvh3"),
        ("--attention mb2q16d8", "needs h, q and d"),
        ("h2q16d8x3", "An attention descriptor has the keys mb, h, kvh"),
        ("--causal=left h2q16d8", "Unknown alignment 'left'"),
        ("--window=-4 h2q16d8", "A window is a count of keys"),
        ("--flags=R h2q16d8", "an attention descriptor, and --flags is not an option"),
        ("--causal=true 8x8:8x8", "a matmul descriptor, and --causal is not an option"),
        ("heads,seq_len,head_dim\n4,many,64", "line 2.*Column queries"),
        ("heads,seq_len,head_dim,causal\n4,16,64,maybe", "Column causal: It must be true, false or"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(wb.Error, match=message):
        wb.read_problems(text)


def test_what_cannot_run_is_listed_with_its_reason():
    listed = wb.read_problems("h2q16d512 --dt=f64 h2q16d8 --dt=f16:s8:f16 h2q16d8")
    for each, reason in zip(listed, ["head size of q must be 1 to 256", "f64", "one type"], strict=True):
        assert each.graph is None and reason in each.reason


def test_a_table_gives_the_problems_of_its_descriptors():
    table = (
        "Our shapes\n\nName;B;num_heads;kv_heads;q_len;kv_len;Head dim;dtype;causal;window;layout;count\n"
        "prefill;2;32;8;2,048;;128;bfloat16;yes;;BSHD;32\n"
        "decode;16;32;8;1;4096;128;half;bottom-right;(1023, 0);;\n"
    )
    assert [each.text for each in wb.read_problems(table)] == [
        '--dt=bf16 --stag=acbd --wtag=acbd --dtag=acbd --causal=top_left mb2h32kvh8q2048d128_n"prefill*32"',
        '--dt=f16 --causal=bottom_right --window=1023:0 mb16h32kvh8q1k4096d128_n"decode"',
    ]
    assert wb.read_problems("B,H,seqlen,D\n1,2,16,8")[0].text == "mb1h2q16d8"


def test_the_generator_is_repeatable_and_stays_in_its_region(workbench):
    options = {
        "region": "(1,1,1,64):(4,2,4,512):(1,1,1,64)",
        "groups": [1, 3],
        "head_sizes": 32,
        "samples": 12,
    }
    listed = wb.generate_attention(**options)
    assert len({*map(key_of, listed)}) == 12 and listed.text != wb.generate_attention(**options, seed=1).text
    shapes = [(each.graph.inputs["q"].shape, each.graph.inputs["k"].shape) for each in listed]
    assert {q[1] // k[1] for q, k in shapes} == {1, 3}
    assert all(q[2] <= 4 and k[2] in range(64, 513, 64) and q[3] == 32 for q, k in shapes)
    command = shlex.split(listed.text.splitlines()[1])[2:]
    assert workbench(shlex.join(command))[:2] == (0, listed.text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"types": "s8"}, "In types, at 's8'"),
        ({"head_sizes": [64, 512]}, "at most 256"),
        ({"groups": 0}, "In groups.*at least 1"),
        ({"region": "(1,1,8):(1,1,9):(1,1,1)"}, "region that holds 2"),
        ({"region": "(1,9,8):(1,1,9):(1,1,1)"}, "minimum for the KV heads"),
    ],
)
def test_the_generator_names_a_bad_option(options, message):
    with pytest.raises(wb.Error, match=message):
        wb.generate_attention(**options)


@pytest.mark.parametrize("name", ["attention-prefill", "attention-decode"])
def test_the_shipped_sets_are_whole(name):
    listed = wb.read_problems(shipped("data") / "problem-sets" / name, on_warning=pytest.fail)
    assert len({*map(key_of, listed)}) == len(listed) > 10


def test_a_set_is_collected_and_kept_from_benchdnn():
    listed = wb.read_problems("--causal=true --kv-lengths=true mb2h2q20d8")
    assert wb.collect(listed, progress=False).counts["passed"] == 1
    with pytest.raises(wb.Error, match="benchdnn has no attention driver"):
        wb.collect(listed, benchdnn="true")
