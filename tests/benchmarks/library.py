"""Time and memory of `Library` at 1,000 and 10,000 documents. Needs QAKIT_DATA, Linux and about 2 GB of disk.

python tests/benchmarks/library.py [characters per document]
"""

import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import qakit as qa

COCHRANE = Path(os.environ["QAKIT_DATA"]) / "cochrane"
REVIEWS = [json.loads(line) for line in (COCHRANE / "reviews.jsonl").read_text("utf-8").split("\n") if line]


def write_documents(folder, count, size):
    """Shuffle real review text into documents, each with a table of 40 studies of its own."""
    draw = random.Random(0)
    text = (COCHRANE / "CD015244.txt").read_text("utf-8")
    passages = [text[at : at + 600] for at in range(0, len(text), 600)]
    reasons = [row["reason"].strip() for review in REVIEWS for row in review["excluded"]]
    for number in range(count):
        review = REVIEWS[number % len(REVIEWS)]
        rows = [f"Name{number}x{row} {1980 + row} | {draw.choice(reasons)}" for row in range(40)]
        body = draw.choices(passages, k=max(0, size - len(review["abstract"]) - 3000) // 600)
        page = "\n\n".join([f"# {review['title']}", review["abstract"], *body, *rows])
        (folder / f"{number}.md").write_text(page, "utf-8")


def timed(call, *arguments):
    """Give a call's result and its processor time, which other work on the machine disturbs least."""
    start = time.process_time()
    return call(*arguments), time.process_time() - start


def measure(folder):
    library, build = timed(qa.Library, folder)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    (index,) = Path(os.environ["QAKIT_CACHE"], "library").iterdir()
    built = index.stat().st_mtime_ns
    _, reopen = timed(qa.Library, folder)
    assert index.stat().st_mtime_ns == built
    questions = [f'Why was "Name{at}x7 1987" excluded? {review["objective"]}' for at, review in enumerate(REVIEWS)]
    search = statistics.median(timed(library.search, question)[1] for question in questions)
    text = sum(path.stat().st_size for path in folder.iterdir())
    print(
        f"{library}: text {text / 1e6:.0f} MB, indexing {build:.1f} s, peak memory {peak:.0f} MB, "
        f"index {index.stat().st_size / 1e6:.0f} MB, reopening {reopen:.2f} s, median search {search * 1e3:.0f} ms"
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(Path(sys.argv[2]))
        sys.exit()
    for count in (1_000, 10_000):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "documents")
            folder.mkdir()
            write_documents(folder, count, int(sys.argv[1]) if sys.argv[1:] else 60_000)
            # A process for each size, so that each has its own peak of memory.
            settings = {**os.environ, "QAKIT_CACHE": str(Path(scratch, "cache"))}
            subprocess.run([sys.executable, __file__, "--measure", folder], env=settings, check=True)
