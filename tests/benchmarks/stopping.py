"""How soon a run ends when it should: `python tests/benchmarks/stopping.py`. The waits are the real ones."""

import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path

from jupyter_client.manager import start_new_kernel

import qakit as qa

sys.path.insert(0, str(Path(__file__).parents[1]))
from helpers import sums
from servers import OpenAIServer, error


def stopped(what, server, concurrency=32):
    started = time.monotonic()
    try:
        qa.run_agent(sums(500), qa.Model("m", base_url=server.url), concurrency=concurrency, progress=False)
    except qa.QakitError:
        print(f"{what}: {time.monotonic() - started:.1f} s")
    else:
        print(f"{what}: did not stop")


def interrupted(server):
    manager, client = start_new_kernel()
    client.execute(
        "import qakit as qa\n"
        f"qa.run_agent(qa.load_tasks('pubmedqa', split='starter'), qa.Model('m', base_url={server.url!r}), samples=4)"
    )
    while server.active < 32:
        time.sleep(0.05)
    started = time.monotonic()
    manager.interrupt_kernel()
    client.get_shell_msg(timeout=30)
    took = time.monotonic() - started
    time.sleep(0.2)
    print(f"an interrupt in a kernel: {took:.2f} s, {server.active} requests left")
    client.stop_channels()
    manager.shutdown_kernel(now=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(QAKIT_CACHE=cache, OPENAI_API_KEY="none")
        with OpenAIServer(lambda seen: error(401)) as server:
            stopped("a bad key", server)
        stopped("a closed port", server)
        with OpenAIServer(lambda seen: error(503)) as server:
            stopped("503 for everything", server)
            stopped("503 for everything, at concurrency 1", server, 1)
        with OpenAIServer(lambda seen: asyncio.sleep(600)) as server:
            interrupted(server)
