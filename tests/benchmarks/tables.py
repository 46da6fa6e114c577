"""Files that are small on disk and costly to read: formatted empty cells, and a Parquet file that unpacks to 10 GB.

python tests/benchmarks/tables.py
"""

import resource
import tempfile
import time
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

import qakit as qa


def write_workbook(path, last_column):
    book = openpyxl.Workbook()
    book.active.append(["question", "answer"])
    for number in range(2, 3002):
        book.active.cell(number, 1, f"What is {number} + 1?")
        book.active.cell(number, 2, number + 1)
        book.active.cell(number, last_column).number_format = "0"
    book.save(path)


def write_parquet(path):
    repeated = pa.DictionaryArray.from_arrays([0] * 10_000, ["x" * 1_000_000])
    pq.write_table(pa.table({"question": repeated, "answer": ["1"] * 10_000}), path, store_schema=False)


def measure(path):
    start = time.process_time()
    try:
        result = f"{qa.load_tasks(path).height:,} tasks"
    except qa.QakitError:
        result = "refused"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f"{path.name}: {result}, {time.process_time() - start:.2f} s of processor time, peak {peak:.0f} MB")


if __name__ == "__main__":
    qa.load_tasks([{"question": "Imports done?", "answer": "yes"}])
    with tempfile.TemporaryDirectory() as folder:
        for name, last_column in (("plain.xlsx", 2), ("formatted_to_xfd.xlsx", 16_384)):
            write_workbook(Path(folder, name), last_column)
            measure(Path(folder, name))
        write_parquet(Path(folder, "repeated.parquet"))
        measure(Path(folder, "repeated.parquet"))
