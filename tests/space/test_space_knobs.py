import numpy as np
import pytest

import workbench as wb
from workbench.space.knobs import covering


@pytest.mark.parametrize(
    ("values", "kind", "choices"),
    [
        (np.array([4, 2, 4]), "int64", (4, 2)),
        ([True, False], "int64", (1, 0)),
        ({16, 8, 128}, "int64", (8, 16, 128)),
        ([1, 0.5], "float64", (1.0, 0.5)),
        ("float4", "string", ("float4",)),
    ],
)
def test_a_knob_takes_its_type_from_its_values(values, kind, choices):
    knob = wb.Knob.of("k", values)
    assert (knob.type, repr(knob.choices), knob.default) == (kind, repr(choices), choices[0])


@pytest.mark.parametrize("values", [[], [1, "a"], [None], [2**63], [float("nan")], [0.5, 10**400], [(1, 2)]])
def test_bad_values_name_the_knob(values):
    with pytest.raises(wb.Error, match="Knob 'k'"):
        wb.Knob.of("k", values)


@pytest.mark.parametrize("value", [0, 72, 12, 16.0, "16", None])
def test_a_refused_value_is_told_the_valid_ones(value):
    knob = wb.Knob("k", "int64", 8, wb.Constraint(8, 64, 8))
    assert knob.check(np.int32(16)) == 16
    with pytest.raises(wb.Error, match=r"Knob 'k'.*from 8 to 64 in steps of 8"):
        knob.check(value)


@pytest.mark.parametrize(("extent", "sizes"), [(0, (16,)), (16, (16,)), (17, (16, 32)), (999, (16, 32, 64))])
def test_tiles_stop_at_the_first_that_covers(extent, sizes):
    assert covering((16, 32, 64), extent) == sizes
