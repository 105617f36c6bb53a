import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plan_helpers import assert_same, chain_graph, inputs_of, matmul_graph, product, scale_kernel, store_trial

import workbench as wb
from workbench.engines.registry import find_device
from workbench.plans.shipping.saved import SavedPlan

FIXTURE = Path(__file__).parents[2] / "fixtures" / "plan-v1.json"
TILES = [[32, 16], [4, 8], [0, 0, 7]]  # 7 is not among the knob's own values

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "plan.json"


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def two_problems():
    g = matmul_graph()
    g.output("z", g.relu(g.tensor("v", (8,))))
    return g


def assert_multiplies(plan, graph, times=1):
    arrays = inputs_of(graph)
    assert_same(plan(arrays)["y"], product(arrays["x"], arrays["w"], times))


def test_a_loaded_plan_is_the_saved_one_and_touches_no_history(engine, path, tmp_path):
    graph = chain_graph(2)
    plan = wb.plan(graph, engine=engine, history=False)
    graph.output("later", graph.relu(graph.inputs["x"]))
    plan.save(path)
    loaded = wb.Plan.load(path, history=tmp_path / "unused")
    assert (loaded.engine, loaded.problems, loaded.configs) == (engine, plan.problems, plan.configs)
    assert loaded.origins == ["saved", "saved"] and not (tmp_path / "unused").exists()
    assert_multiplies(loaded, graph, 2)


def test_the_file_outranks_the_history_and_saving_again_loses_nothing(path):
    graph = matmul_graph()
    config = store_trial({}, graph, 12.5)
    wb.plan(graph, engine="cpu").save(path)
    first = json.loads(path.read_text())
    wb.Plan.load(path).save(path)
    first["problems"][0]["origin"] = "saved"
    assert json.loads(path.read_text()) == first and first["problems"][0]["time_us"] == 12.5
    tiled = wb.plan(graph, engine="cpu", tiles=TILES)
    tiled.save(path)
    assert wb.Plan.load(path).configs == tiled.configs != [config]


def test_the_first_format_still_loads(path):
    path.write_text(FIXTURE.read_text().replace("Some CPU", find_device("cpu").name))
    plan = wb.Plan.load(path)
    assert (plan.origins, plan.busy_wait_us) == (["saved"], 50)
    assert plan.configs[0]["cpu_tiled.block_k"] == 7
    assert_multiplies(plan, matmul_graph())


@pytest.mark.parametrize(
    "spell",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(json.dumps(json.loads(text), sort_keys=True).encode()),
    ],
)
def test_files_as_editors_save_them(path, spell):
    path.write_bytes(spell(FIXTURE.read_text().replace("Some CPU", find_device("cpu").name)))
    assert wb.Plan.load(path).origins == ["saved"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"device": "Another"}, "saved for the cpu engine on Another, and this is"),
        ({"solver": "gone"}, "no solver 'gone'"),
        ({"solver": "cpu_rows"}, "cpu_rows no longer applies"),
        ({"config": {"cpu_tiled.block_m": 8}}, "not legal"),
        ({"problem": "matmul, fused in some other way"}, "fusion differ"),
    ],
)
def test_only_what_no_longer_fits_is_planned_afresh(path, change, words):
    graph = two_problems()
    wb.plan(graph, engine="cpu").save(path)
    winner = store_trial({}, matmul_graph(), 3.0)
    edit(path, lambda document: document["problems"][0].update(change))
    with pytest.warns(UserWarning, match=f"{words}.*Planned afresh: `matmul") as caught:
        plan = wb.Plan.load(path)
    assert (plan.origins, plan.configs[0]) == (["stored", "saved"], winner)
    assert [str(each.message) for each in caught] == plan.notes[-1:]
    assert_multiplies(plan, graph)


@pytest.mark.parametrize("value", ["8\n#error injected", 8.5, -8, 2**70, None, [8], {}])
def test_no_unchecked_value_reaches_the_source(path, built, value):
    wb.plan(matmul_graph(), engine="cpu").save(path)
    edit(path, lambda document: document["problems"][0]["config"].update({"cpu_tiled.block_k": value}))
    with pytest.warns(UserWarning, match="not legal"):
        assert wb.Plan.load(path).origins == ["heuristic"]
    assert len({source.key for source in built}) == 1


def test_a_plan_for_an_engine_that_is_missing_runs_on_another(path):
    path.write_text(FIXTURE.read_text().replace('"engine": "cpu"', '"engine": "optical"'))
    with pytest.warns(UserWarning, match="saved for the optical engine"):
        assert_multiplies(wb.Plan.load(path), matmul_graph())


def test_settings_are_kept_and_bind_what_is_planned_afresh(path, monkeypatch):
    g = wb.Graph()
    g.output("y", g.conv(g.tensor("x", (1, 4, 8, 8)), g.tensor("w", (4, 4, 3, 3))))
    limit = wb.knobs(g, engine="cpu")["global.workspace_size_limit"].constraint
    knobs = {"global.deterministic": 1, "global.workspace_size_limit": limit.min}
    plan = wb.plan(g, engine="cpu", knobs=knobs)
    plan.save(path)
    monkeypatch.setenv("WORKBENCH_STREAM_BUSYWAIT", "9")
    assert wb.Plan.load(path).busy_wait_us == 9
    plan.busy_wait_us = 7
    plan.save(path)
    assert wb.Plan.load(path, knobs={"runtime.busy_wait_us": 8}).busy_wait_us == 8
    edit(path, lambda document: document["problems"][0].update(device="Another"))
    with pytest.warns(UserWarning, match="Another"):
        loaded = wb.Plan.load(path)
    assert loaded.settings == knobs | {"runtime.busy_wait_us": 7}
    assert loaded.busy_wait_us == 7 and loaded.workspace_size <= limit.min


def test_an_exported_file_needs_its_graph(path):
    plan = wb.plan(matmul_graph(), engine="cpu", tiles=TILES)
    plan.export(path)
    with pytest.raises(wb.Error, match=r"has no graph.*wb.Plan.load\(path, subject\)"):
        wb.Plan.load(path)
    assert wb.Plan.load(path, matmul_graph()).configs == plan.configs


def test_a_kernels_plan_needs_the_same_code(engine, path):
    with pytest.warns(wb.UncheckedWarning):
        wb.plan(scale_kernel(engine), knobs={"BLOCK": 128}).save(path)
    assert "void" not in path.read_text()
    with pytest.raises(wb.Error, match="holds none of its code"):
        wb.Plan.load(path)
    assert_same(wb.Plan.load(path, scale_kernel(engine))()["y"], np.arange(0, 2000, 2, np.float32))
    with pytest.warns(UserWarning, match="code of scale has changed"):
        assert wb.Plan.load(path, scale_kernel(engine, "x[i] * a")).origins == ["heuristic"]


def apply(x, how):
    return how(x)


def test_a_functions_plan_gets_its_objects_back(path):
    def function():
        return wb.Function(apply, args={"x": np.ones(4)}, knobs={"how": [np.abs, np.sqrt]})

    with pytest.warns(wb.UncheckedWarning):
        wb.plan(function(), knobs={"how": "sqrt"}).save(path)
    assert wb.Plan.load(path, function()).configs == [{"how": np.sqrt}]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2}, "version 2.*Upgrade"),
        ({"format": "workbench-graph"}, "It is a graph"),
        ({"problems": [3]}, "Problem 0 needs the field 'problem'"),
        ({"settings": {"global.benchmarking": 1}}, "Unknown setting"),
        ({"settings": {"runtime.busy_wait_us": -1}}, "cannot be -1.*knobs="),
        ({"graph": {}}, "not a graph"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(path, change, words):
    path.write_text(json.dumps(json.loads(FIXTURE.read_text()) | change))
    with pytest.raises(wb.Error, match=f"plan.json: .*{words}"):
        wb.Plan.load(path)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.data(), st.sampled_from([None, True, -1, 0.5, "x", [], [[]], {}, {"a": {}}]))
def test_any_field_of_any_type_is_read_or_refused(data, value):
    document = json.loads(FIXTURE.read_text())
    part = data.draw(st.sampled_from([document, document["problems"][0], document["settings"]]))
    part[data.draw(st.sampled_from(sorted(part)))] = value
    try:
        assert len(SavedPlan.from_json(json.dumps(document)).choices) == len(document["problems"])
    except wb.Error as error:
        assert str(error).endswith(".")
