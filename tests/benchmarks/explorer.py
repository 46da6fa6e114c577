"""Time the explorer in JupyterLab and Chromium, on 100,000 rows: python tests/benchmarks/explorer.py [ROWS]"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

TESTS = Path(__file__).absolute().parents[1]
sys.path.insert(0, str(TESTS))

import jupyter_lab  # noqa: E402

SETUP = """
import sys, time
sys.path.insert(0, {tests!r})
import polars as pl, qakit as qa
from scripted_runs import pubmedqa

few = pubmedqa("scripted", 0.6)
at = pl.int_range(pl.len())
task = pl.format("task-{{}}", at // 2)
frame = few[pl.int_range({rows}, eager=True) // 2 % few.height]
frame = frame.with_columns(task_id=task, cluster=task, run=pl.format("run-{{}}", at % 2))
qa.explore(few).static_html()  # imports are not what is measured
"""
OPEN = """
wall, cpu = time.perf_counter(), time.process_time()
display(qa.explore(frame))
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
"""
# From each key to the end of the first frame that is painted with another row in it.
STOPWATCH = """root => {
    window.delays = [];
    const card = root.querySelector("[data-part=main]");
    document.addEventListener("keydown", event => {
        const before = card.shown?.at;
        const stop = () => delays.push(performance.now() - event.timeStamp);
        const look = () => {
            if (card.shown && card.shown.at !== before) setTimeout(stop);
            else requestAnimationFrame(look);
        };
        requestAnimationFrame(look);
    }, true);
}"""


def measure(lab):
    start = time.perf_counter()
    explorer = lab.run(OPEN).locator(".qk-ex")
    lab.page.wait_for_function("document.querySelector('.qk-ex [data-part=main]')?.shown")
    print(f"open: {time.perf_counter() - start:.2f} s")
    print(lab.python("print(f'of which the kernel: {wall:.2f} s, CPU {cpu:.2f} s')"), flush=True)
    explorer.focus()
    explorer.evaluate(STOPWATCH)
    devtools = lab.page.context.new_cdp_session(lab.page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def page_cpu():
        return next(
            it["value"] for it in devtools.send("Performance.getMetrics")["metrics"] if it["name"] == "TaskDuration"
        )

    for key, name in (("j", "step"), ("r", "label")):
        before = page_cpu()
        for _ in range(20):
            lab.page.wait_for_timeout(250)
            lab.page.keyboard.press(key)
        lab.page.wait_for_function("delays.length === 20")
        delays = lab.page.evaluate("delays.splice(0)")
        print(f"{name}: median {statistics.median(delays):.0f} ms, slowest {max(delays):.0f} ms")
        print(f"  the page's CPU for each key: {(page_cpu() - before) / 20 * 1000:.0f} ms", flush=True)


def main(rows):
    setup = SETUP.format(tests=str(TESTS), rows=rows)
    with (
        tempfile.TemporaryDirectory() as home,
        jupyter_lab.serve(Path(home)) as jupyter,
        jupyter.notebook(setup) as lab,
    ):
        measure(lab)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
