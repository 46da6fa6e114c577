import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from servers import OpenAIServer

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

REAL_DATA = Path(os.environ["QAKIT_DATA"]).absolute() if os.environ.get("QAKIT_DATA") else None
os.environ.update(MPLBACKEND="Agg", HF_UPDATE_DOWNLOAD_COUNTS="0", OPENREWARD_DISABLE_UPDATE_CHECK="1")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Run each test in an empty project, with no key with which to reach a hosted service."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "TAVILY_", "QAKIT_", "OPENREWARD_API")):
            monkeypatch.delenv(name)
    project = tmp_path / "project"
    (project / ".git").mkdir(parents=True)
    monkeypatch.chdir(project)


@pytest.fixture(autouse=True)
def no_environments_left():
    """Forget the environments that a test defined, since a log of that name would be read by them."""
    from qakit.envs.definition import USER_DEFINED

    before = dict(USER_DEFINED)
    yield
    USER_DEFINED.clear()
    USER_DEFINED.update(before)


@pytest.fixture(autouse=True)
def no_figures_left():
    """Close what a test drew, since pyplot keeps figures for the life of the process."""
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not os.environ.get("CI"):
        pytest.skip("slow: run `make test-all`")


def unavailable(reason):
    """Skip a test that needs an extra or a browser, except in CI, which installs them all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture
def data(isolated, monkeypatch):
    """The folder of real data."""
    if REAL_DATA is None:
        pytest.skip("needs real data: set QAKIT_DATA (docs/contributing.md)")
    monkeypatch.setenv("QAKIT_DATA", str(REAL_DATA))
    return REAL_DATA


def need(module):
    """Import what an extra brings."""
    try:
        return __import__(module)
    except ImportError:
        unavailable(f"needs {module}: run `make test-all`")


@pytest.fixture
def server(isolated, monkeypatch):
    """A stand-in for OpenAI, at which every model name points."""
    with OpenAIServer() as running:
        monkeypatch.setenv("OPENAI_BASE_URL", running.url)
        yield running


@pytest.fixture
def short_waits(monkeypatch):
    """Shorten the back-off. A server's own Retry-After is still obeyed."""
    monkeypatch.setattr("qakit.engine.retry.FIRST_WAIT", 0.002)


@pytest.fixture(scope="session")
def jupyter(tmp_path_factory):
    """One JupyterLab for all browser tests."""
    need("playwright"), need("jupyterlab")
    import jupyter_lab

    if not jupyter_lab.chromium():
        unavailable("needs chromium on PATH")
    with jupyter_lab.serve(tmp_path_factory.mktemp("jupyter")) as served:
        yield served
