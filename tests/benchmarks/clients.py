"""The programs that speed.py measures, and the server they talk to: `python clients.py NAME URL ROLLOUTS CONCURRENCY`.

Each imports only what it needs, since start-up is part of the figure.
"""

import sys

WORDS = "patients were randomised to treatment or placebo and followed for one year with regular visits "
REPLY = f"<think>{(WORDS * 7)[:570]}</think>\n\\boxed{{yes}}"


def prompts(count):
    """1.5 kB each, all different, and about as compressible as real text."""
    import random

    chance, words = random.Random(0), WORDS.split()
    sentences = [" ".join(chance.choices(words, k=16))[:98].ljust(98) + ". " for _ in range(min(count, 5000))]
    return (f"Study {number}. " + "".join(chance.choices(sentences, k=15)) for number in range(count))


def server(url, latency, _):
    import asyncio
    import json
    import socket

    from aiohttp import web

    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": REPLY}}
    usage = {"prompt_tokens": 300, "completion_tokens": 120, "total_tokens": 420}
    body = json.dumps(
        {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice], "usage": usage}
    )
    span = []

    async def complete(request):
        await request.read()
        now = asyncio.get_running_loop().time
        span[:1] = span[:1] or [now()]
        await asyncio.sleep(latency)
        span[1:] = [now()]
        return web.Response(text=body, content_type="application/json")

    async def busy(request):
        """The seconds from the first request to the last reply, since this was last asked."""
        seconds = span[-1] - span[0] if span else 0
        span.clear()
        return web.json_response(seconds)

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/v1/busy", busy)])
    listening = socket.create_server(("127.0.0.1", 0), backlog=4096)
    print(f"http://127.0.0.1:{listening.getsockname()[1]}/v1", flush=True)
    web.run_app(app, sock=listening, print=None, access_log=None, backlog=4096)


def _loop(make_client, ask, count, concurrency):
    import asyncio

    async def main():
        gate = asyncio.Semaphore(concurrency)

        async def one(client, prompt):
            async with gate:
                return await ask(client, {"model": "m", "messages": [{"role": "user", "content": prompt}]})

        async with make_client() as client:
            replies = await asyncio.gather(*(one(client, prompt) for prompt in prompts(count)))
        assert replies == [REPLY] * count

    asyncio.run(main())


def bare_aiohttp(url, count, concurrency):
    import aiohttp

    async def ask(session, body):
        async with session.post(f"{url}/chat/completions", json=body) as response:
            return (await response.json())["choices"][0]["message"]["content"]

    _loop(lambda: aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)), ask, count, concurrency)


def openai_plain(url, count, concurrency):
    import openai

    async def ask(client, body):
        return (await client.chat.completions.create(**body)).choices[0].message.content

    _loop(lambda: openai.AsyncOpenAI(base_url=url, api_key="none"), ask, count, concurrency)


def openai_aiohttp(url, count, concurrency):
    import openai

    async def ask(client, body):
        return (await client.post("/chat/completions", body=body, cast_to=object))["choices"][0]["message"]["content"]

    def client():
        return openai.AsyncOpenAI(base_url=url, api_key="none", http_client=openai.DefaultAioHttpClient())

    _loop(client, ask, count, concurrency)


def qakit(url, count, concurrency, env="pubmedqa", out=None):
    import polars as pl

    import qakit as qa

    rows = pl.DataFrame({"context" if env == "pubmedqa" else "question": pl.Series(prompts(count))})
    rows = rows.with_columns(
        answer=pl.lit("yes"), **({"question": pl.lit("Does it work?")} if env == "pubmedqa" else {})
    )
    tasks = qa.load_tasks(rows, env=env)
    del rows
    runs = qa.run_agent(tasks, qa.Model("m", base_url=url), concurrency=concurrency, out=out)
    scored = qa.reward_breakdown(qa.grade(runs, None if env == "pubmedqa" else qa.Rules()))
    assert scored["correct"].sum() == count


def qakit_cached(url, count, concurrency):
    qakit(url, count, concurrency)
    assert "openai" not in sys.modules


def qakit_saving(url, count, concurrency):
    qakit(url, count, concurrency, env="general_reasoner", out=f"parts-{count}")


def inspect_ai(url, count, concurrency, cache=False):
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.scorer import includes
    from inspect_ai.solver import generate

    samples = [Sample(input=prompt, target="\\boxed{yes}") for prompt in prompts(count)]
    task = inspect_ai.Task(dataset=samples, solver=generate(cache=cache), scorer=includes())
    (log,) = inspect_ai.eval(
        task, "openai-api/bench/m", model_base_url=url, max_connections=concurrency, display="none"
    )
    assert log.results.scores[0].metrics["accuracy"].value == 1


def inspect_ai_cached(url, count, concurrency):
    inspect_ai(url, count, concurrency, cache=True)


def verifiers_04(url, count, concurrency):
    """Its own harnesses start a process for each rollout. This one is the lightest: one request, in process."""
    import asyncio
    import types

    import aiohttp
    import verifiers.v1 as vf
    from verifiers.v1.cli.eval.runner import run_eval
    from verifiers.v1.configs.cli.eval import EvalConfig

    class Task(vf.Task[vf.TaskData, vf.State, vf.TaskConfig]):
        @vf.reward
        async def right(self, trace: vf.Trace) -> float:
            return float("\\boxed{yes}" in trace.messages[-1].content)

    class Taskset(vf.Taskset[Task, vf.TasksetConfig]):
        def load(self):
            return [Task(vf.TaskData(prompt=prompt), self.config.task) for prompt in prompts(count)]

    class Harness(vf.Harness[vf.HarnessConfig]):
        EXECUTES_CODE = NEEDS_CONTAINER = False

        async def launch(self, ctx, trace, runtime, endpoint, secret, mcp_urls, data):
            body = {"model": "m", "messages": [{"role": "user", "content": data.prompt}]}
            headers = {"Authorization": f"Bearer {secret}"}
            async with aiohttp.request("POST", f"{endpoint}/chat/completions", json=body, headers=headers) as response:
                await response.read()
            return vf.ProgramResult(exit_code=0, stdout="", stderr="")

    sys.modules["bench"] = package = types.ModuleType("bench")
    vars(package).update(Taskset=Taskset, Harness=Harness, __all__=["Taskset", "Harness"])
    # Its defaults would use a hosted sandbox, and upload the results.
    config = EvalConfig(
        env={"taskset": {"id": "bench"}, "agent": {"runtime": {"type": "subprocess"}}},
        model="m",
        client={"type": "eval", "base_url": url, "api_key_var": "BENCH_API_KEY"},
        max_concurrent=concurrency,
        push=False,
        rich=None,
    )
    assert sum(episode.traces[0].reward for episode in asyncio.run(run_eval(config))) == count


def verifiers_03(url, count, concurrency):
    import asyncio

    import verifiers as vf
    from datasets import Dataset

    def right(completion, answer, **more):
        return float(answer in completion[-1]["content"])

    rows = Dataset.from_list([{"question": prompt, "answer": "\\boxed{yes}"} for prompt in prompts(count)])
    env = vf.SingleTurnEnv(eval_dataset=rows, rubric=vf.Rubric(funcs=[right]))
    client = vf.ClientConfig(api_base_url=url, api_key_var="BENCH_API_KEY")
    results = asyncio.run(env.evaluate(client, "m", max_concurrent=concurrency))
    assert sum(output["reward"] for output in results["outputs"]) == count


if __name__ == "__main__":
    sys.path.pop(0)  # this folder's files must not hide a peer's imports
    globals()[sys.argv[1]](sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
