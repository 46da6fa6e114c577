import asyncio
import os
import signal

import pytest
from conftest import need
from helpers import qakit_command, starters, sums
from polars.testing import assert_frame_equal
from servers import error, plausible

import qakit as qa

pytestmark = pytest.mark.xdist_group("dask")


@pytest.fixture(scope="module")
def client():
    distributed = need("distributed")
    local = {"host": "127.0.0.1", "protocol": "tcp://", "processes": True, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, worker_dashboard_address="127.0.0.1:0", **local
        ) as cluster,
        distributed.Client(cluster) as connected,
    ):
        yield connected


def slowly(seconds, reply=plausible):
    async def slow(seen):
        await asyncio.sleep(seconds)
        return reply(seen)

    return slow


def test_the_same_rows_as_a_local_run(server, client):
    tasks = starters(5)
    spread = qa.grade(qa.run_agent(tasks, "m", dask=client, cache=False), dask=client, cache=False)
    assert_frame_equal(
        spread.drop("seconds", "messages"), qa.grade(qa.run_agent(tasks, "m")).drop("seconds", "messages")
    )


def test_samples_stay_distinct_and_concurrency_is_a_total(server, client):
    server.reply = slowly(0.05, lambda seen: f"reply {seen.number}")
    assert qa.run_agent(sums(1), "m", samples=40, concurrency=5, dask=client)["answer"].n_unique() == 40
    assert server.peak <= 5


def test_the_budget_is_a_total(server, client):
    with pytest.warns(UserWarning, match="budget"):
        runs = qa.run_agent(sums(40), qa.Model("m", price=(10_000, 0)), budget_usd=13, concurrency=2, dask=client)
    assert runs.height == 40
    assert 13 <= runs["answer"].count() == len(server.seen) <= 15


def test_a_bad_key_on_a_worker_stops_the_run(server, client):
    server.reply = lambda seen: error(401)
    with pytest.raises(qa.QakitError, match="was refused"):
        qa.run_agent(sums(4), "m", dask=client)


def test_the_command_line(server, client):
    flags = ["--split", "starter", "--model", "m", "--out", "runs.parquet", "--dask", client.scheduler.address]
    assert qakit_command(["run", "general_reasoner", *flags]) == 0
    assert qa.load_runs("runs.parquet")["correct"].null_count() == 0


def test_a_killed_worker_loses_no_row_and_doubles_none(server, client):
    victim = next(iter(client.run(os.getpid).values()))

    def reply(seen):
        if seen.number == 50:
            os.kill(victim, signal.SIGKILL)
        return plausible(seen)

    server.reply = slowly(0.02, reply)
    tasks = sums(120)
    runs = qa.run_agent(tasks, "m", concurrency=4, dask=client, out="parts")
    assert runs["task_id"].to_list() == tasks["task_id"].to_list()
    assert runs["answer"].count() == qa.load_runs("parts").height == 120
    assert len(server.seen) <= 124
