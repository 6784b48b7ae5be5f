"""Benchmark results as Markdown tables."""

import polars as pl


def print_table(title: str, table: pl.DataFrame) -> None:
    with pl.Config(
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=220,
        fmt_str_lengths=60,
        float_precision=4,
        tbl_formatting="MARKDOWN",
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
    ):
        print(f"## {title}\n\n{table}\n", flush=True)
