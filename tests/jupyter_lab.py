"""A real JupyterLab, kernel and browser. The `jupyter` fixture serves one JupyterLab for all tests:

@pytest.fixture(scope="module")
def lab(jupyter):
    with jupyter.notebook("import qakit as qa") as opened:
        yield opened

def test_something(lab):
    lab.expect(lab.run("qa.explore(frame)")).to_contain_text("6 rows")
"""

import contextlib
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False, "doNotDisturbMode": True},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
FOLDERS = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTERLAB_WORKSPACES_DIR", "IPYTHONDIR"]
PANEL = "window.jupyterapp?.shell.currentWidget"
KERNEL = f"{PANEL}?.sessionContext?.session?.kernel"
# Holding the interpreter's lock also stops the threads on which newer kernels answer widgets.
BUSY = """
import ctypes
ctypes.PyDLL(None).system(b"touch busy; for n in $(seq 1200); do [ -e busy ] || break; sleep 0.1; done")
"""


def chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextlib.contextmanager
def serve(home):
    """Start JupyterLab on 127.0.0.1, with none of this user's own settings or keys."""
    for plugin, settings in SETTINGS.items():
        file = home / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True)
        file.write_text(json.dumps(settings))
    root = home / "projects"
    root.mkdir()
    env = {name: it for name, it in os.environ.items() if not name.startswith(("OPENAI_", "TAVILY_", "QAKIT_"))}
    env |= {name: str(home / name) for name in FOLDERS}
    env |= {"JUPYTERLAB_SETTINGS_DIR": str(home / "settings"), "JUPYTER_TOKEN": secrets.token_hex()}
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        "--expose-app-in-browser",
        "--LabApp.news_url=None",
        "--ServerApp.tornado_settings={'page_config_data': {'buildCheck': False, 'buildAvailable': False}}",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    with (
        (home / "log").open("w") as log,
        subprocess.Popen(command, cwd=root, env=env, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + 90
            while not (ports := re.findall(r"127\.0\.0\.1:([1-9]\d+)/lab", (home / "log").read_text())):
                assert server.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
                time.sleep(0.1)
            yield Jupyter(root, f"http://127.0.0.1:{ports[0]}", env["JUPYTER_TOKEN"])
        finally:
            server.terminate()


class Jupyter:
    def __init__(self, root, address, token):
        self.root, self.address, self.token = root, address, token

    @contextlib.contextmanager
    def notebook(self, setup="", width=1400, height=1100):
        """Open an empty notebook in a project of its own. `setup` is run now, and again after each restart."""
        from playwright.sync_api import sync_playwright

        folder = Path(tempfile.mkdtemp(dir=self.root))
        (folder / ".git").mkdir()
        # Playwright runs an event loop in this thread, so it must end before other test files begin.
        with sync_playwright() as playwright:
            opened = self._open(playwright.chromium, folder, "widgets", setup, {"width": width, "height": height})
            yield opened
            opened.page.evaluate("async () => { await jupyterapp.serviceManager.sessions.shutdownAll() }")

    @contextlib.contextmanager
    def colleague(self, first):
        """Open another notebook in the project of `first`, with a browser and a kernel of its own."""
        launcher = first.page.context.browser.browser_type
        opened = self._open(launcher, first.folder, secrets.token_hex(4), first.setup, first.page.viewport_size)
        try:
            yield opened
        finally:
            opened.page.evaluate(f"async () => {{ await {PANEL}.sessionContext.shutdown() }}")
            opened.page.context.browser.close()

    def _open(self, launcher, folder, name, setup, size):
        import nbformat
        from playwright.sync_api import expect

        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        written = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()], metadata=kernel)
        nbformat.write(written, folder / f"{name}.ipynb")
        expect.set_options(timeout=30_000)
        page = launcher.launch(executable_path=chromium()).new_page(viewport=size)
        page.set_default_timeout(60_000)
        workspace = f"{self.address}/lab/workspaces/{folder.name}-{name}"
        page.goto(f"{workspace}/tree/{folder.name}/{name}.ipynb?token={self.token}")
        opened = Notebook(page, folder, setup, expect)
        opened.wait_for_kernel()
        page.evaluate("jupyterapp.shell.collapseLeft()")
        opened.python(setup)
        return opened


class Notebook:
    """`page` and `expect` are Playwright's. `folder` is the kernel's project."""

    def __init__(self, page, folder, setup, expect):
        self.page, self.folder, self.setup, self.expect = page, folder, setup, expect

    def command(self, name, **arguments):
        self.page.evaluate("async ([n, a]) => { await jupyterapp.commands.execute(n, a) }", [name, arguments])

    def wait_for_kernel(self):
        self.page.wait_for_function(f"{KERNEL}?.status === 'idle' && {KERNEL}.connectionStatus === 'connected'")

    def python(self, code):
        """Run code outside any cell, and give what it printed."""
        script = f"""async code => {{
            let printed = "";
            const future = {KERNEL}.requestExecute({{code}});
            future.onIOPub = ({{content}}) => {{ if (content.name === "stdout") printed += content.text }};
            return [(await future.done).content, printed];
        }}"""
        reply, printed = self.page.evaluate(script, code)
        assert reply["status"] == "ok", "\n".join(reply.get("traceback", []))
        return printed.strip()

    def run(self, code):
        """Start this code in a new last cell, and give the cell's output."""
        script = f"""source => {{
            const notebook = {PANEL}.content, last = notebook.widgets.length;
            notebook.model.sharedModel.insertCell(last, {{cell_type: "code", source, metadata: {{trusted: true}}}});
            notebook.activeCellIndex = last;
            return last;
        }}"""
        cell = self.page.evaluate(script, code)
        self.page.evaluate("() => { jupyterapp.commands.execute('notebook:run-cell') }")
        return self.page.locator(".jp-CodeCell").nth(cell).locator(".jp-OutputArea")

    def clear(self):
        """Delete every cell but the empty first one. The kernel keeps its variables."""
        self.page.evaluate(
            f"() => {{ const m = {PANEL}.content.model.sharedModel; m.deleteCellRange(1, m.cells.length) }}"
        )

    @contextlib.contextmanager
    def busy(self):
        """Keep the kernel from answering anything."""
        self.page.evaluate(f"code => {{ {KERNEL}.requestExecute({{code}}).done.catch(() => null) }}", BUSY)
        deadline = time.monotonic() + 60
        while not (self.folder / "busy").exists():
            assert time.monotonic() < deadline
            time.sleep(0.05)
        try:
            yield
        finally:
            (self.folder / "busy").unlink()

    def restart(self):
        self.clear()
        self.page.evaluate(f"async () => {{ await {PANEL}.sessionContext.restartKernel() }}")
        self.wait_for_kernel()
        self.python(self.setup)

    def reopen_without_kernel(self):
        """Save, end the kernel and load the page again. The notebook then has a new, empty kernel."""
        self.page.evaluate(f"async () => {{ await {PANEL}.context.save(); await {PANEL}.sessionContext.shutdown() }}")
        self.page.goto(self.page.url)
        self.wait_for_kernel()

    def screenshots(self, output, name):
        """Save light and dark pictures at full and half width, if SCREENSHOTS names a folder for them."""
        if not (folder := os.environ.get("SCREENSHOTS")):
            return
        size = self.page.viewport_size
        for theme in ("Dark", "Light"):
            self.command("apputils:change-theme", theme=f"JupyterLab {theme}")
            self.expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
            self.expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)
            for width, pixels in (("half", size["width"] // 2), ("full", size["width"])):
                self.page.set_viewport_size(size | {"width": pixels})
                self.page.wait_for_timeout(300)
                output.screenshot(path=Path(folder) / f"{name}-{theme.lower()}-{width}.png")
