"""In a real Jupyter kernel."""

import asyncio
import time

import pytest
from jupyter_client.manager import start_new_kernel
from servers import plausible


@pytest.fixture
def kernel(server):
    manager, client = start_new_kernel()
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def run(client, code):
    shown = []
    reply = client.execute_interactive(code, timeout=120, output_hook=lambda message: shown.append(message["content"]))
    assert reply["content"]["status"] == "ok", reply["content"]
    return "".join(each.get("text", "") for each in shown if each.get("name") == "stdout"), shown


@pytest.mark.slow
def test_two_calls_and_a_top_level_await(kernel):
    _, client = kernel
    run(client, "import asyncio, polars as pl, qakit as qa")
    run(
        client,
        "both = [qa.load_tasks(e, split='starter', n=2) for e in ('pubmedqa', 'general_reasoner')]\n"
        "tasks = pl.concat(both, how='diagonal')",
    )
    for _ in range(2):
        text, shown = run(client, "print(qa.reward_breakdown(qa.grade(qa.run_agent(tasks, 'm')))['reward'].count())")
        assert text == "4\n"
    assert "cached 4, failed 0, spent $0" in str(shown).replace("\\u2007", " ")
    assert run(client, "print(await asyncio.sleep(0, 'awake'))")[0] == "awake\n"


@pytest.mark.slow
def test_an_interrupt_leaves_nothing_running_and_keeps_what_finished(kernel, server):
    manager, client = kernel
    server.reply = lambda seen: plausible(seen) if seen.number < 10 else asyncio.sleep(600)
    run(client, "import qakit as qa; tasks = qa.load_tasks('pubmedqa', split='starter')")
    client.execute("qa.run_agent(tasks, 'm', concurrency=4)", stop_on_error=False)
    for _ in range(1200):
        if len(server.seen) == 14:
            break
        time.sleep(0.05)
    manager.interrupt_kernel()
    assert client.get_shell_msg(timeout=30)["content"]["ename"] == "KeyboardInterrupt"
    assert run(client, "print(qa.run_agent(tasks, 'm', cache='only')['answer'].count())")[0] == "10\n"
    assert (server.active, len(server.seen)) == (0, 14)
