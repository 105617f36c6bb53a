"""However a history's text is read, its frame is the one that pyarrow makes of the plain rows."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from history.invented import frame, stored, trial

import workbench as wb
from workbench.history import selection
from workbench.history.schema import to_table


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("most_encoded_parts", [0, 100])
@pytest.mark.parametrize("columns", [None, ["samples_us", "config"], ["device"], ["samples_us"]], ids=str)
@pytest.mark.parametrize("where", [{}, {"status": "ok"}, {"device": "Other"}, {"run_id": "none"}], ids=str)
def test_the_frame_is_that_of_the_rows(history, monkeypatch, most_encoded_parts, columns, where):
    monkeypatch.setattr(selection, "_MOST_ENCODED_PARTS", most_encoded_parts)
    rows = [trial(10.0 + v if v % 3 else None, v, device=("Card", "Other", None)[v // 3]) for v in range(9)]
    stored(history, *rows[0::3], rows[1])
    stored(history, *rows[1::3])
    # As another program might write a part: without its empty columns, and with pandas's type for text.
    foreign = to_table(rows[2::3]).drop_columns(["build", "arch"])
    wide = [f.with_type(pa.large_string()) if f.type == pa.string() else f for f in foreign.schema]
    pq.write_table(foreign.cast(pa.schema(wide)), history / "part-foreign.parquet")

    expected = frame(*(row for row in rows if where.items() <= row.items())).assign(forgotten=False)
    found = wb.History(history).query(columns=columns, **where)
    pd.testing.assert_frame_equal(found, expected[columns or expected.columns])
