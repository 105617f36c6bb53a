import copy
import gzip
import json
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_graphs import RandomGraph

import workbench as wb
from workbench.graph.fusion import fuse, problems_of

# Users hold files like this one, so it is never written again.
VERSION_1 = Path(__file__).parents[1] / "fixtures" / "graph-v1.json"
DOCUMENT = json.loads(VERSION_1.read_text())


def test_a_version_1_file_keeps_its_meaning():
    g = wb.Graph.load(VERSION_1)
    assert g.name == "every operation"
    assert g.inputs["w"].attributes["constant"]
    assert [problem.key for problem in problems_of(g)] == [
        "matmul 2x3x4:4x6 bf16:bf16:f32 abc:ba:abc x2=f32[6]a t1=add(t0,x2) t2=relu(t1,0.125,-1.0,6.0)",
        "pointwise 2x3x6 f16 acb x0=f32[2x3x6]abc t0=gelu_tanh(x0)",
        "pointwise 3x2x6 f32 abc x0=f32[3x2x6]bac",
        "pointwise 3x12 f32 ab x0=f32[3x12]ab x1=f16[] t0=gelu_erf(x0) t1=swish(t0,1.5) t2=sub(t1,0.5) "
        "t3=abs(t2) t4=sqrt(t3) t5=cast(t4,bf16) t6=tanh(t5) t7=exp(t6) t8=mul(t7,x1) t9=sigmoid(x0) "
        "t10=div(t8,t9) t11=min(t10,inf) t12=max(t11,-2.0)",
    ]


def test_random_graphs_survive_a_round_trip():
    for seed in range(200):
        g = RandomGraph(random.Random(seed)).graph
        loaded = wb.Graph.from_json(g.to_json())
        assert (loaded.to_json(), fuse(loaded)) == (g.to_json(), fuse(g)), seed


@given(st.text(min_size=1))
def test_any_name_survives_a_round_trip(name):
    g = wb.Graph(name)
    g.output(f"{name}!", g.abs(g.tensor(name, ())))
    loaded = wb.Graph.from_json(g.to_json())
    assert (loaded.name, list(loaded.inputs), list(loaded.outputs)) == (name, [name], [f"{name}!"])


def test_the_order_of_keys_does_not_matter():
    backwards = json.loads(VERSION_1.read_text(), object_pairs_hook=lambda pairs: dict(pairs[::-1]))
    assert wb.Graph.from_json(json.dumps(backwards)).to_json() == wb.Graph.load(VERSION_1).to_json()


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_files_load_however_they_were_saved(tmp_path, encode):
    g, path = wb.Graph.load(VERSION_1), tmp_path / "new" / "g.json"
    g.save(path)
    path.write_bytes(encode(path.read_text()))
    assert wb.Graph.load(path).to_json() == g.to_json()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 3', "version 3.*Upgrade"),
        ('"workbench-graph"', '"other"', "not a graph"),
        ('"name": "product"', '"name": "renamed"', "earlier node 'product'"),
        ('"layout": "acb"', '"layuot": "acb"', "Output 0.*'layuot'.*Did you mean 'layout'"),
        ('"op": "sqrt"', '"op": 4', "needs the field 'op', as text"),
        ('"nodes": [', '"nodes": ' + "[" * 100_000, "must be JSON"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, old, new, message):
    path = tmp_path / "bad.json"
    path.write_text(VERSION_1.read_text().replace(old, new))
    with pytest.raises(wb.Error, match=f"bad.json: .*{message}"):
        wb.Graph.load(path)


def places(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [place for key, item in items for place in [(*path, key), *places(item, (*path, key))]]


WORDS = st.sampled_from(["x", "f16", "ba", "inf", "relu", "tensor", "reshape", "number", "shape", "name", ""])
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.just(10**400),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=500)
@given(st.sampled_from(places(DOCUMENT)), JUNK)
def test_a_damaged_document_is_refused_or_is_a_sound_graph(place, junk):
    document = parent = copy.deepcopy(DOCUMENT)
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = junk
    try:
        g = wb.Graph.from_json(json.dumps(document))
        stages = fuse(g)
    except wb.Error:
        return
    assert fuse(wb.Graph.from_json(g.to_json())) == stages
