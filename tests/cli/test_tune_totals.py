import workbench as wb
from workbench.cli.totals import Layer, weighted_totals
from workbench.core.units import format_time


def test_a_named_set_ends_with_its_names_and_weighted_total(workbench, tmp_path):
    table = "name,m,n,k,count,bias\nup proj,16,16,16,12,0\ngate,16,16,16,2,0\ndown,16,16,8,3,1\n"
    (tmp_path / "layers.csv").write_text(table)
    status, output, _ = workbench("tune --engine cpu --budget 1 layers.csv")
    times = {row["k"]: row["time_us"] for row in wb.History().rows() if not row["is_baseline"]}
    lines = {line.split("  ")[0].partition(" on ")[0]: line for line in output.splitlines()}
    assert status == 0 and "up proj; gate: matmul 16x16:16x16" in output
    assert format_time(12 * times[16]) in lines["up proj"] and format_time(2 * times[16]) in lines["gate"]
    # Whole nanoseconds often sum to a tie, which rounds either way with the order of the terms.
    roundings = [format_time((14 * times[16] + 3 * times[8]) * (1 + error)) for error in (-1e-12, 1e-12)]
    assert any(f": {total}, " in lines["Weighted total"] for total in roundings)
    caveat = "(no single library call does this)"
    assert caveat in lines["down"] and caveat in lines["Weighted total"] and caveat not in lines["gate"]


def test_a_total_says_what_it_leaves_out_and_has_a_ratio_only_if_every_part_has():
    def total(baseline_us):
        winners = [
            {
                "device": "card",
                "problem": key,
                "time_us": time,
                "baseline_us": theirs,
                "baseline_label": "BLAS",
            }
            for key, time, theirs in (("a", 10, 20), ("b", 30, baseline_us))
        ]
        layers = [Layer("one", 3, ["a"]), Layer("two", 1, ["a", "b"]), Layer("failed", 9, ["a", "c"])]
        return list(weighted_totals(layers, winners))[-1]

    assert total(25) == "Weighted total on card: 70 µs, 150% of BLAS, without 1 problem that got no time"
    assert total(None) == "Weighted total on card: 70 µs, without 1 problem that got no time"
