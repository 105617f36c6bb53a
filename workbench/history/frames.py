"""A table of trials as a DataFrame."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    import pandas as pd

_SAMPLES = "samples_us"


def to_frame(table: pa.Table) -> pd.DataFrame:
    """Encoded columns become plain text, on a thread, while Python makes an array of each row's samples."""
    if not any(pa.types.is_dictionary(field.type) for field in table.schema):
        return table.to_pandas()
    plain = [f.with_type(pa.large_string()) if pa.types.is_dictionary(f.type) else f for f in table.schema]
    others = [field for field in plain if field.name != _SAMPLES]
    if others == plain or not len(table):
        return table.cast(pa.schema(plain)).to_pandas()
    with ThreadPoolExecutor(1) as pool:
        # As a struct it is one call, which does not wait for the interpreter's lock between columns.
        decoded = pool.submit(table.drop_columns(_SAMPLES).to_struct_array().cast, pa.struct(others))
        samples = table[_SAMPLES].to_numpy()
    frame = pa.Table.from_struct_array(decoded.result()).to_pandas()
    frame.insert(table.column_names.index(_SAMPLES), _SAMPLES, samples)
    return frame
