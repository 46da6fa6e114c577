"""Run the examples in examples.json as a notebook runs its cells, and write what each shows to shown.json."""

import ast
import contextlib
import io
import json
import textwrap
from pathlib import Path

import polars as pl

COMPACT_TABLES = {
    "tbl_formatting": "NOTHING",
    "tbl_hide_column_data_types": True,
    "tbl_hide_dataframe_shape": True,
    "tbl_cell_numeric_alignment": "RIGHT",
    "tbl_rows": 30,
    "tbl_cols": -1,
    "tbl_width_chars": 130,
    "fmt_str_lengths": 70,
    "float_precision": 3,
}


def shown_by(code, names, filename):
    """Give what the code prints, followed by its last expression."""
    module = ast.parse(code, filename)
    last = module.body.pop() if isinstance(module.body[-1], ast.Expr) else None
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(module, filename, "exec"), names)
        value = eval(compile(ast.Expression(last.value), filename, "eval"), names) if last else None
        if value is not None:
            print(repr(value))
    lines = textwrap.dedent(printed.getvalue()).strip("\n").splitlines()
    return "".join(line.rstrip() + "\n" for line in lines)


# Dask's workers import this file again, and must not run the page.
if __name__ == "__main__":
    pl.Config(**COMPACT_TABLES)
    names = {"__name__": "__main__"}
    examples = json.loads(Path("examples.json").read_text())
    shown = [shown_by(code, names, f"example {number}") for number, code in enumerate(examples, 1)]
    Path("shown.json").write_text(json.dumps(shown))
