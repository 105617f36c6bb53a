import pytest

import workbench as wb


@pytest.fixture
def logs(tmp_path):
    records = {
        "base": [("8x4:4x2", 10, 1), ("3x32x4:3x4x2", 20, 4), ("--dt=s8 8x4:4x2", 5, 2)],
        "new": [("--dt=s8 8x4:4x2", 20, 8), ("64x4:4x2", 40, 1), ("8x4:4x2", 5, 0.5)],
    }
    for name, rows in records.items():
        (tmp_path / name).write_text("".join(f"sample,,--matmul {p},{f},{b}\n" for p, f, b in rows))
    return [tmp_path / name for name in records]


def points(figure, axes="xy"):
    found = {}
    for trace in figure.data:
        found.setdefault(trace.name.partition(":")[0], []).extend(zip(*(trace[a] for a in axes), strict=True))
    return {name: sorted((*p[:-1], round(p[-1], 6)) for p in each) for name, each in found.items()}


def test_absolute_plots_the_logs_own_figures(logs):
    figure = wb.plots.scatter(logs, "m,FLOPS,Absolute")
    assert points(figure) == {"base": [(8, 5), (8, 10), (32, 20)], "new": [(8, 5), (8, 20), (64, 40)]}
    assert (figure.layout.xaxis.type, figure.layout.xaxis.ticktext) == ("log", ("8", "16", "32", "64"))
    assert figure.layout.title.text == "Absolute GFLOPS"


def test_relative_divides_by_the_largest_of_all_series_and_is_the_default(logs):
    figure = wb.plots.scatter(logs, "b,m,bandwidth")
    assert points(figure, "xyz")["base"] == [(1, 8, 0.125), (1, 8, 0.25), (3, 32, 0.5)]
    assert figure.data[0].type == "scatter3d" and figure.layout.title.text == "Sample Relative Bandwidth"


def test_speedup_pairs_problems_with_the_first_source(logs):
    figure = wb.plots.scatter(logs, "k,flops,speedup")
    assert points(figure) == {"new": [(4, 0.5), (4, 4)]}
    assert figure.layout.title.text == "Speedup over base (1 unpaired left out)"


def test_names_stay_text(tmp_path):
    (tmp_path / "log").write_text("sample,<b>$x$,--matmul 2x2:2x2,1,1")
    assert "<b>" not in str(wb.plots.scatter(tmp_path / "log", "m,flops").to_dict())


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("m", "x\\[,y\\],metric"),
        ("m,n,k,flops", "x\\[,y\\],metric"),
        ("q,flops", "Unknown axis 'q'"),
        ("m,n", "Unknown metric 'n'"),
        ("m,flop,absolute", "Did you mean 'flops'"),
        ("m,flops,absolut", "Did you mean 'absolute'"),
        ("m,flops,speedup", "second source"),
    ],
)
def test_bad_specs_are_refused(logs, spec, message):
    with pytest.raises(wb.Error, match=message):
        wb.plots.scatter(logs[0], spec)
