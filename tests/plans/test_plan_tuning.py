"""Plans that measure, on each engine."""

import json

import numpy as np
import pytest
from plan_helpers import assert_same, inputs_of, matmul_graph, product, run_script, scale_kernel

import workbench as wb

TUNE = {"knobs": {"global.benchmarking": 1}, "progress": False}


def test_benchmarking_tunes_once_and_any_later_process_looks_it_up(engine):
    graph, budget = matmul_graph("bf16"), 6 if engine == "cuda" else 2
    assert wb.plan(graph, engine=engine).origins == ["heuristic"]
    assert wb.History().rows() == []

    measured, host = wb.plan(graph, engine=engine, budget=budget, **TUNE), inputs_of(graph)
    assert measured.origins == ["measured"]
    assert_same(measured(host)["y"], product(**host))
    rows = wb.History().rows()
    ours = [row for row in rows if not row["is_baseline"]]
    applicable = {id.partition(".")[0] for id in wb.knobs(graph, engine=engine)} - {"global", "runtime"}
    assert {row["solver"] for row in ours} == applicable
    assert measured.configs == [json.loads(min(ours, key=lambda row: row["time_us"])["config"])]

    later = run_script(f"""
        import json
        from plan_helpers import *

        for value in (0, 1):
            plan = wb.plan(matmul_graph("bf16"), engine={engine!r}, knobs={{"global.benchmarking": value}})
            print(json.dumps([plan.origins, plan.configs, plan.notes]))
    """)
    assert list(map(json.loads, later.stdout.splitlines())) == [[["stored"], measured.configs, []]] * 2
    assert len(wb.History().rows()) == len(rows)


def test_a_kernels_plan_calls_its_winner(native, engine):
    kernel = scale_kernel(engine)
    assert wb.plan(kernel).configs == [{"BLOCK": 64}]
    assert wb.plan(kernel, **TUNE).origins == ["measured"]
    plan, x = wb.plan(kernel), kernel.args["x"]
    assert (plan.origins, plan.configs) == (["stored"], [{"BLOCK": 128}])
    assert_same(plan()["y"], 2 * x)
    assert not kernel.args["y"].any()

    y = native.put(np.zeros_like(x))
    call = plan.bind(y=y, x=native.put(x + 1), a=3.0, n=500)
    call()
    call.wait()
    assert_same(native.get(y), np.where(x < 500, 3 * (x + 1), 0))
    with pytest.raises(wb.Error, match="no FP16_ALT mode"):
        plan(fp16_alt=True)


def test_the_wait_is_swept_against_latency_and_cpu_use(engine):
    knobs = {"BLOCK": 128, "runtime.busy_wait_us": [0, 1000]}
    frame = wb.sweep(scale_kernel(engine), knobs=knobs, progress=False).frame
    assert sorted(frame["busy_wait_us"]) == [0, 1000]
    assert frame["cpu_share"].notna().all()
    assert frame["host_latency_us"].notna().all() == (engine == "cuda")  # on the CPU the caller computes
    plan = wb.plan(scale_kernel(engine))
    assert (plan.origins, plan.configs, plan.busy_wait_us) == (["stored"], [{"BLOCK": 128}], 2_000_000)
