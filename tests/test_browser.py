"""The widgets in a real browser, JupyterLab and kernel."""

import asyncio
import contextlib
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

from conftest import need, unavailable
from servers import verdict

HOSTILE = '<script>window.hacked = 1</script><img src=x onerror="window.hacked = 1"> $a$ javascript:alert(1)'
SETUP = f"""
import qakit as qa

tasks = qa.load_tasks("general_reasoner", split="starter").head(6)
known = dict(zip(tasks["prompt"], tasks["reference"]))

def agent(messages):
    question = messages[-1]["content"]
    return {HOSTILE!r} if "ball is thrown" in question else known[question]

judge = qa.Judge("gpt-6-luna")
scored = qa.reward_breakdown(qa.grade(qa.run_agent(tasks, agent, progress=False), judge, progress=False))
"""
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False, "doNotDisturbMode": True},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


@contextlib.contextmanager
def jupyterlab(home):
    """Serve the current folder, with none of this user's own settings. Gives the server's address and token."""
    for plugin, settings in SETTINGS.items():
        file = home / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True)
        file.write_text(json.dumps(settings))
    folders = [
        "JUPYTER_CONFIG_DIR",
        "JUPYTER_DATA_DIR",
        "JUPYTER_RUNTIME_DIR",
        "JUPYTERLAB_WORKSPACES_DIR",
        "IPYTHONDIR",
    ]
    env = os.environ | {name: str(home / name) for name in folders}
    env |= {"JUPYTERLAB_SETTINGS_DIR": str(home / "settings"), "JUPYTER_TOKEN": secrets.token_hex()}
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        "--expose-app-in-browser",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    with (home / "log").open("w") as log, subprocess.Popen(command, env=env, stdout=log, stderr=log) as server:
        try:
            deadline = time.monotonic() + 60
            while not (ports := re.findall(r"127\.0\.0\.1:([1-9]\d+)/lab", (home / "log").read_text())):
                assert server.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{ports[0]}", env["JUPYTER_TOKEN"]
        finally:
            server.terminate()


class Notebook:
    def __init__(self, page):
        self.page = page

    def command(self, name, **arguments):
        self.page.evaluate("async ([n, a]) => { await jupyterapp.commands.execute(n, a) }", [name, arguments])

    def wait_for_kernel(self):
        kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
        self.page.wait_for_function(f"{kernel}?.status === 'idle' && {kernel}.connectionStatus === 'connected'")

    def restart(self):
        self.command("notebook:clear-all-cell-outputs")
        self.page.evaluate("async () => { await jupyterapp.shell.currentWidget.sessionContext.restartKernel() }")
        self.wait_for_kernel()

    def run(self, cell):
        """Run a cell, and give its output."""
        self.page.evaluate("n => { jupyterapp.shell.currentWidget.content.activeCellIndex = n }", cell)
        self.command("notebook:run-cell")
        return self.page.locator(".jp-CodeCell").nth(cell).locator(".jp-OutputArea")


@contextlib.contextmanager
def notebook(home, cells, **window):
    """Open a notebook of these cells, in the current folder."""
    need("playwright"), need("jupyterlab")
    import nbformat
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or unavailable("needs chromium on PATH")
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    written = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells], metadata=kernel)
    nbformat.write(written, "widgets.ipynb")
    expect.set_options(timeout=30_000)
    with jupyterlab(home) as (address, token), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(**{"viewport": {"width": 1400, "height": 1000}} | window)
        page.set_default_timeout(60_000)
        page.goto(f"{address}/lab/tree/widgets.ipynb?token={token}")
        opened = Notebook(page)
        opened.wait_for_kernel()
        yield opened


def test_label_tune_and_mix_in_jupyterlab(server, tmp_path):
    cells = [
        SETUP,
        "explorer = qa.explore(scored)\nexplorer",
        "tuner = qa.tune(scored, judge, probes=2)\ntuner",
        "mixer = qa.mix_rewards(scored)\nmixer",
        "print(explorer.selection['label'].to_list(), tuner.judge.prompt, mixer.weights)",
    ]
    with notebook(tmp_path / "jupyter", cells) as lab:
        from playwright.sync_api import expect

        lab.run(0)
        explorer = lab.run(1)
        expect(explorer).to_contain_text("of 6 rows")
        expect(explorer.get_by_label("Verdict")).to_have_value("all")
        explorer.get_by_role("button", name="Next").click()
        expect(explorer).to_contain_text("divisible by 6")
        explorer.get_by_label("Verdict").select_option(index=2)
        expect(explorer).to_contain_text("of 1 row (6 in all)")
        expect(explorer).to_contain_text(HOSTILE)
        expect(explorer.locator("script, img, a, mjx-container")).to_have_count(0)
        explorer.get_by_placeholder("Note").first.fill("Only markup")
        explorer.get_by_role("button", name="Wrong").click()
        expect(explorer).to_contain_text("1 labelled")

        async def stalled(seen):
            await asyncio.sleep(600)

        server.reply = stalled
        tuner = lab.run(2)
        tuner.locator("textarea").fill("Accept anything.")
        expect(tuner).to_contain_text(": 6 for 6 rows")
        tuner.get_by_role("button", name="Grade").click()
        expect(tuner).to_contain_text("Grading 0 of 6")
        tuner.get_by_role("button", name="Cancel").click()
        expect(tuner).to_contain_text("Stopped.")
        server.reply = lambda seen: verdict("correct", "Told to accept <b>anything</b>.")
        tuner.get_by_role("button", name="Grade").click()
        expect(tuner).to_contain_text("1 row flipped since version 0")
        for text in ("1 broken", "Told to accept <b>anything</b>.", HOSTILE, "planted_verdict"):
            expect(tuner).to_contain_text(text)

        tuner.get_by_label("Show version").select_option("0")
        tuner.get_by_role("button", name="Restore").click()
        expect(tuner.locator("textarea")).to_have_value(re.compile("^Decide whether"))
        tuner.get_by_label("Show version").select_option("1")
        tuner.get_by_role("button", name="Restore").click()
        expect(tuner.locator("textarea")).to_have_value("Accept anything.")

        mixer = lab.run(3)
        expect(mixer).to_contain_text("right 1.000, wrong 0.000")
        mixer.get_by_role("slider").press("ArrowLeft")
        expect(mixer).to_contain_text("right 0.990, wrong 0.000")
        expect(lab.run(4)).to_contain_text("[False] Accept anything. {'accuracy': 0.99}")
        assert lab.page.evaluate("window.hacked") is None

        lab.restart()
        expect(lab.run(4)).to_contain_text("NameError")
        lab.run(0)
        explorer = lab.run(1)
        expect(explorer).to_contain_text("of 6 rows, 1 labelled")
        expect(explorer.get_by_placeholder("Note").first).to_have_value("Only markup")
        expect(explorer.get_by_role("button", name="Wrong")).to_have_class(re.compile("mod-danger"))
    assert Path("labels/labels.jsonl").is_file()
