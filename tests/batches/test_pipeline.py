"""Generate, collect and report, as a script written for synthdnn would."""

import re
from pathlib import Path

import pytest

import workbench as wb

REGIONS = {"cpu": "(16,16,16):(64,64,64):(16,16,16)", "cuda": "(64,64,64):(1024,1024,1024):(16,16,16)"}


def test_generate_collect_and_report(workbench, tmp_path, history, engine):
    assert workbench(f"matmul -r '{REGIONS[engine]}' -s 6 -t '*f16' -b set")[0] == 0
    collect = f"collect -b set --engine {'gpu' if engine == 'cuda' else 'cpu'}"
    status, output, _ = workbench(collect)
    assert status == 0 and "tests:6 passed:6 skipped:0" in output
    (tmp_path / "corr.log").write_text(output)
    assert "6 of 6 problems passed a check" in workbench("report corr.log -o -")[1]
    status, output, _ = workbench(f"{collect} --collect perf -n ours")
    assert status == 0 and output.count("\nsample,ours,") == 6
    (tmp_path / "ours.log").write_text(output)
    # The same problems in a log of synthdnn's, at half our rate.
    theirs = [
        f"sample,,{reproducer.replace('--impl=', '--impl=jit:')},{float(rate) / 2},1\n"
        for reproducer, rate in re.findall("sample,ours,(.*),(.*),", output)
    ]
    (tmp_path / "theirs.log").write_text("".join(theirs))

    sources = ["theirs.log", "ours.log", history]
    figure = wb.plots.scatter(sources, "m,flops,speedup")
    speedups = [y for trace in figure.data if trace.name.startswith("ours") for y in trace.y]
    assert speedups == pytest.approx([2] * 12, rel=1e-4)  # from the log, and from the history
    plots = "--scatter m,flops --scatter m,n,bandwidth,absolute --scatter k,flops,speedup"
    assert workbench(f"report {' '.join(map(str, sources))} {plots}")[0] == 0
    above_table = (tmp_path / "report.html").read_text().partition('id="answers"')[0]
    assert above_table.count('<div class="plot"') == 3


def test_types_that_graphs_lack_are_skipped_by_name_and_the_report_says_so(tmp_path):
    result = wb.collect("--dt=f4_e2m1 8x8:8x8 16x8:8x8", progress=False)
    assert result.counts["skipped"] == 2 and not result.has_failed
    assert all("f4_e2m1 is not supported" in verdict.reason for verdict in result.verdicts)
    summary = Path(wb.report(result, tmp_path / "summary.md")).read_text()
    assert "2 problems could not be run" in summary
