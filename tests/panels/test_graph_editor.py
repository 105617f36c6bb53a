"""The graph editor's Python side. The canvas's messages are sent as the page would send them."""

import itertools
import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
from graph.random_graphs import RandomGraph
from hypothesis import given
from hypothesis import strategies as st
from panel_driver import Driver, run_python

import workbench as wb
from workbench.graph.fusion import fuse
from workbench.ops.base import Op
from workbench.ops.registry import OPERATIONS
from workbench.panels.editor.draft import Draft, parse
from workbench.panels.editor.drawing import Drawing, Version
from workbench.panels.editor.drawing_file import drawing_json, load_drawing
from workbench.panels.editor.graph_editor import Canvas
from workbench.panels.editor.layout import NODE_HEIGHT, arrange, node_width
from workbench.panels.editor.presets import PRESETS
from workbench.panels.editor.scene import scene_of
from workbench.panels.state.reproduce import graph_python, script

FIXTURES = Path(__file__).parent.parent / "fixtures"


class Editor(Driver):
    def __init__(self, **options):
        super().__init__(wb.Workbench(engine="cpu", tabs="Graph", **options))
        (self.canvas,) = self.all(Canvas)

    def node(self, name):
        return next(node for node in self.canvas.scene["nodes"] if node["name"] == name)

    def do(self, command, name=None, **arguments):
        ids = {key: self.node(arguments[key])["id"] for key in ("after", "operand") if key in arguments}
        target = {"id": self.node(name)["id"]} if name else {}
        self.canvas._handle_custom_msg({"do": command, **target, **arguments, **ids}, [])


def survives_the_editor(graph):
    draft = Draft.of(graph)
    built, places = draft.build(), arrange(draft)
    assert built.errors == {}
    assert built.graph.to_json() == graph.to_json()
    assert run_python(script(graph_python(graph)))["g"].to_json() == graph.to_json()
    for id, (x, y) in places.items():
        assert all(places[source][1] + NODE_HEIGHT < y for source in draft.nodes[id].sources)
        right = x + node_width(draft.nodes[id])
        assert not any(o != id and top == y and x <= left < right for o, (left, top) in places.items())


def test_random_graphs_survive_the_editor_and_its_python():
    for seed in range(150):
        survives_the_editor(RandomGraph(random.Random(seed)).graph)


@pytest.mark.parametrize("engine", ["cpu", "cuda"])
@pytest.mark.parametrize("preset", PRESETS.values(), ids=PRESETS)
def test_every_preset_does(preset, engine):
    survives_the_editor(preset.build(**{name: s.first_value(engine) for name, s in preset.settings.items()}))


def test_so_do_views_and_a_concat_grows_a_port_for_each_operand():
    graph = wb.Graph()
    x = graph.tensor("x", (4, 6), strides=(8, 1))
    graph.output(
        "y", graph.concat([x[:, 1::2], graph.concat([x]), x[:, :-1]], -1, name="all"), strides=(16, 1)
    )
    survives_the_editor(graph)
    draft = Draft.of(graph)
    (id,) = (id for id, node in draft.nodes.items() if node.name == "all")
    longer = draft.connect(id, 3, 0)
    assert longer.nodes[id].ports == tuple("01234") and longer.build().specs[id].shape == (4, 20)


def test_a_transformers_operations_are_built_from_the_palette():
    editor = Editor()
    editor.fill(Preset="Empty canvas")
    for name, shape in (("x", "1, 2, 8, 16"), ("x_1", "8, 4")):
        editor.do("add", op="tensor")
        editor.do("set", name, attribute="shape", text=shape)
    editor.do("add", op="split", after="x")
    chain = [
        "slice",
        "rotary",
        "attention",
        "concat",
        "rms_norm",
        "layer_norm",
        "softmax",
        "amax",
        "mean",
        "output",
    ]
    for before, op in itertools.pairwise(chain):
        assert op in [each["op"] for each in editor.canvas.palette]
        editor.do("add", op=op, after=before)
    for name, other in (("rotary", "x_1"), ("attention", "slice_1"), ("concat", "slice")):
        for position in (1, 2):
            editor.do("connect", name, position=position, operand=other)
    for name, attribute, text in (
        ("attention", "causal", "bottom_right"),
        ("attention", "window", "4"),
        ("concat", "axis", "-1"),
        ("softmax", "axis", "2"),
        ("amax", "axes", "-1"),
        ("mean", "axes", "0, 1"),
    ):
        editor.do("set", name, attribute=attribute, text=text)

    g = wb.Graph()
    x, angles = g.tensor("x", (1, 2, 8, 16)), g.tensor("x_1", (8, 4))
    q, kv = g.split(x, 8, -1)
    attended = g.attention(g.rotary(q, angles, angles), kv, kv, causal="bottom_right", window=4)
    normalised = g.layer_norm(g.rms_norm(g.concat([attended, q, q], -1)))
    g.output("y", g.mean(g.amax(g.softmax(normalised, 2), -1), (0, 1)))
    drawn = run_python(editor.panel.python("Graph"))["g"]
    assert [stage.problem.key for stage in fuse(drawn)] == [stage.problem.key for stage in fuse(g)]


def test_so_do_awkward_names_and_operations_of_several_results():
    graph = wb.Graph('it\'s "mine"\n')
    x = graph.tensor("1 + import os", (2, 3, 8, 8), layout="nhwc")
    scale, bias = graph.tensor("class", (3,)), graph.tensor("g", (3,))
    result = graph.batchnorm(graph.max_pool(x, 2), scale, bias, name="__debug__")
    graph.output("y'", graph.relu(result[0] * float("-inf"), upper_clip=6), layout="nchw")
    graph.output("mean", graph.sum(result[1]), dtype="f16")
    survives_the_editor(graph)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *((text, (0, 32)) for text in ("0, 32", "0x32", "0 × 32", "(0, 32)", "0 32")),
        ("(1, 2), 3", ((1, 2), 3)),
        ("1e-5", 1e-5),
        ("TRUE", True),
        ("nhwc", "nhwc"),
        ("__import__('os')", "__import__('os')"),
    ],
)
def test_attributes_are_read_as_people_type_them(text, value):
    assert parse(text) == value


TYPED = st.text("0123456789,x()[]-. efnab'{}:", max_size=8) | st.sampled_from(
    ["inf", "1e999", "[[1]]", "2, 2"]
)


@given(st.data())
def test_no_edit_raises_anything_but_a_refusal(data):
    drawing = Drawing(Version.of(PRESETS["ResNet block"].build(1, 2, 4, "f32")))
    for _ in range(6):
        ids = st.sampled_from(sorted(drawing.now.draft.nodes))
        id = drawing.add(data.draw(st.sampled_from([*OPERATIONS, "output"])), data.draw(ids))
        (node,) = (
            n
            for n in scene_of(drawing.now.draft, drawing.now.built, drawing.now.places)["nodes"]
            if n["id"] == id
        )
        try:
            for position in range(1, len(node["operands"])):
                drawing.connect(id, position, data.draw(ids | TYPED))
        except wb.Error as refusal:
            assert "output" in str(refusal)
        for field in node["fields"]:
            if data.draw(st.booleans()):
                drawing.set(id, field["name"], data.draw(TYPED))
        assert scene_of(drawing.now.draft, drawing.now.built, drawing.now.places)["nodes"]
        if drawing.now.built.errors:
            drawing.delete(id)


def test_an_error_stands_on_its_node_alone_and_keeps_start_from_running():
    editor = Editor()
    editor.do("set", "b", attribute="shape", text="7, 9")
    assert [node["op"] for node in editor.canvas.scene["nodes"] if node["error"]] == ["matmul"]
    assert editor.node("matmul_2")["error"].startswith("The inner sizes must match")
    assert editor.node("b")["result"] == "7×9 f32" and editor.node("y")["result"] == ""
    editor.sweep()
    assert "At the node 'matmul_2'" in editor.text and editor.panel.result is None
    with pytest.raises(wb.Error, match="inner sizes"):
        editor.panel.graph  # noqa: B018


def test_fused_groups_have_their_flops_and_bytes():
    editor = Editor()
    editor.fill(Preset="MLP", Tokens=10, Width=20, Hidden=50)
    ops = {node["id"]: node["op"] for node in editor.canvas.scene["nodes"]}
    first, second = editor.canvas.scene["groups"]
    assert [ops[id] for id in first["nodes"]] == ["matmul", "add", "gelu_tanh"]
    assert [ops[id] for id in second["nodes"]] == ["matmul", "add"]
    assert first["figures"] == ["20 kFLOP", f"{4 * (200 + 1000 + 50 + 500) / 1024:.4g} KiB"]


def test_undo_goes_back_through_edits_and_presets_to_the_very_graph_that_was_given():
    graph = PRESETS["Linear layer"].build(4, 8, 16, "f32", "relu")
    editor = Editor(graph=graph)
    editor.do("move", "x", place=[5, 5])
    assert editor.panel.graph is graph
    editor.do("delete", "relu_5")
    assert editor.panel.graph.outputs["y"].tensor.op == "add"
    editor.fill(Preset="Matmul", M=33)
    editor.do("undo")
    assert editor.control("M").value == 512
    editor.do("undo")
    editor.do("undo")
    assert editor.panel.graph is graph and editor.control("Preset").value == "Your graph"
    editor.do("redo")
    assert "relu_5" not in editor.panel.graph.nodes


def test_a_cycle_is_refused():
    editor = Editor()
    editor.do("add", op="relu", after="matmul_2")
    editor.do("connect", "matmul_2", position=0, operand="relu")
    assert "its own result" in editor.canvas.scene["refusal"]
    assert editor.panel.graph.nodes["matmul_2"].operands[0].name == "a"


def test_a_new_operation_needs_no_panel_code(monkeypatch):
    class Echo(Op):
        name, attributes = "echo", {"twice": False}

        def infer(self, x, twice):
            return x, {"twice": twice}

    monkeypatch.setitem(OPERATIONS, "echo", Echo())
    editor = Editor()
    assert "echo" in [entry["op"] for entry in editor.canvas.palette]
    editor.do("add", op="echo", after="a")
    assert editor.node("echo")["fields"][0]["options"] == ["False", "True"]
    editor.do("set", "echo", attribute="twice", text="True")
    assert run_python(editor.panel.python("Graph"))["g"].nodes["echo"].attributes == {"twice": True}


def test_a_mistake_in_a_preset_is_taken_back_without_a_step_to_undo():
    editor = Editor()
    editor.fill(M=0)
    assert "M must be a whole number" in editor.text and "Not ready" in editor.text
    editor.fill(M=512)
    assert "M must" not in editor.text and not editor.canvas.scene["canUndo"]


def test_one_gesture_is_one_undo():
    editor = Editor()
    first = editor.canvas.scene["nodes"]
    matmul = editor.node("matmul_2")["id"]

    def hold_a_key():
        for step in range(5):
            editor.do("move", "a", place=[step, 7], goes_on=step > 0)

    def rewire():
        editor.do("rewire", "matmul_2", position=0, to=matmul, to_position=1)

    def double_click_load():
        editor.fill(File=str(FIXTURES / "drawing-v1.json"))
        editor.press("Load")
        editor.press("Load")

    for gesture in (
        hold_a_key,
        rewire,
        double_click_load,
        lambda: editor.do("delete", "b"),
        lambda: editor.fill(Preset="MLP"),
    ):
        gesture()
        assert editor.canvas.scene["nodes"] != first
        editor.do("undo")
        assert editor.canvas.scene["nodes"] == first and not editor.canvas.scene["canUndo"]
    editor.do("arrange")
    assert not editor.canvas.scene["canUndo"]


def test_a_wire_that_cannot_go_there_stays_where_it_was():
    editor = Editor()
    editor.do("rewire", "y", position=0, to=editor.node("matmul_2")["id"], to_position=0)
    assert "its own result" in editor.canvas.scene["refusal"] and editor.panel.graph.outputs


def test_saving_asks_before_it_replaces_a_file_and_loading_reads_it_back(tmp_path):
    path = tmp_path / "mine.json"
    path.write_text("precious")
    editor = Editor()
    editor.fill(File=str(path), Activation="relu")
    editor.do("move", "a", place=[-40, 3.5])
    editor.press("Load")
    assert "must be JSON" in editor.text
    for button in ("Save", "Save", "Keep it", "Replace", "Save"):
        editor.press(button)
    assert "exists. Replace it?" in editor.text and path.read_text() == "precious"
    editor.press("Replace")
    editor.press("Save")
    assert "Saved as" in editor.text and "exists" not in editor.text
    other = Editor()
    other.fill(File=str(path))
    other.press("Load")
    assert other.panel.graph.to_json() == editor.panel.graph.to_json() == wb.Graph.load(path).to_json()
    assert other.canvas.scene["nodes"] == editor.canvas.scene["nodes"] and other.node("a")["x"] == -40
    other.fill(Preset="MLP")
    other.press("Save")
    assert "exists" in other.text
    path.unlink()
    other.press("Load")
    assert "Cannot read" in other.text and "Loaded" not in other.text and "exists" not in other.text


def drawn(version):
    """Without the ids, which a file does not keep."""
    nodes = version.draft.nodes
    return version.draft.name, [
        (
            replace(node, operands=tuple(nodes[o].name if isinstance(o, int) else o for o in node.operands)),
            tuple(version.places[id]),
            version.built.errors.get(id),
        )
        for id, node in nodes.items()
    ]


def test_a_half_drawn_graph_comes_back_as_it_was_and_is_no_graph(tmp_path):
    path = tmp_path / "half.json"
    drawing = Drawing(Version.of(PRESETS["Linear layer"].build(4, 8, 16, "f32", "relu")))
    drawing.delete(1)
    drawing.set(0, "shape", "4, ")
    drawing.connect(drawing.add("mul", 0, (300, -20.5)), 1, "two")
    drawing.connect(4, 0, drawing.add("exp"))
    for version in (drawing.now, Version.of(wb.Graph("empty"))):
        path.write_text(drawing_json(version))
        assert drawn(load_drawing(path)) == drawn(version)
        with pytest.raises(wb.Error, match="not a graph|unfinished"):  # noqa: RUF043
            wb.Graph.load(path)


def test_every_released_format_opens():
    graph = FIXTURES / "graph-v1.json"
    assert load_drawing(graph).built.graph.to_json() == wb.Graph.load(graph).to_json()
    placed = load_drawing(FIXTURES / "graph-v1-with-places.json")
    assert placed.is_complete and list(placed.places.values()) == [(10, 20), (30, 120), (50, 220)]
    half = load_drawing(FIXTURES / "drawing-v1.json")
    assert half.built.errors == {2: "Nothing is connected to b."} and half.places[2] == (-40, 190.5)
    assert half.draft.nodes[1].operands == (0, "2")


@given(st.data())
def test_a_damaged_file_opens_or_is_refused(tmp_path, data):
    name = data.draw(st.sampled_from(["drawing-v1.json", "graph-v1-with-places.json"]))
    document = inside = json.loads((FIXTURES / name).read_text())
    while True:
        key = data.draw(st.sampled_from(list(inside) if isinstance(inside, dict) else range(len(inside))))
        if not (isinstance(inside[key], dict | list) and inside[key] and data.draw(st.integers(0, 4))):
            break
        inside = inside[key]
    inside[key] = data.draw(
        st.sampled_from([None, True, -1, 1, 2, 9, float("nan"), "", "output", [], [1], {}])
    )
    (tmp_path / name).write_text(json.dumps(document))
    try:
        version = load_drawing(tmp_path / name)
    except wb.Error as refusal:
        assert name in str(refusal)
    else:
        json.dumps(scene_of(version.draft, version.built, version.places), allow_nan=False)
