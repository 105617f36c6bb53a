"""The parquet store of trials, which is also the database of winners."""
