"""What qakit sends under default settings. Cache keys are digests of requests, so a change costs users their cache."""

import polars as pl
from servers import OpenAIServer, TavilyServer

import qakit as qa
from golden.program_31aa79b import ENVIRONMENTS, REVIEWS, starter
from golden.program_58288b3 import LOGIC, ORDERS, QUIZ, warehouse

FRESH = {"cache": False, "progress": False}


def requests():
    """Return each step's requests. They hold no address, and a step has one row, so their order is fixed."""
    found = {}

    def keep(step, server):
        found[step] = [{"path": seen.path, "body": seen.body} for seen in server.seen]
        server.seen = []

    tasks = {name: starter(name) for name in ENVIRONMENTS}
    tasks["multiple choice"] = qa.load_tasks(QUIZ)
    tasks["an Environment"] = qa.load_tasks(pl.DataFrame(ORDERS), env=warehouse())
    with OpenAIServer() as server:
        for wire, names in [("chat", list(tasks)), ("responses", ["general_reasoner"])]:
            model = qa.Model("m", base_url=server.url, api=wire, api_key="none")
            for name in names:
                runs = qa.run_agent(tasks[name].head(1), model, **FRESH)
                keep(f"{wire}: run_agent on {name}", server)
                graded = qa.grade(runs, qa.Judge(model), **FRESH)
                keep(f"{wire}: grade on {name}", server)
                if name == "general_reasoner":
                    qa.tag(runs, LOGIC, ["sound", "flawed"], judge=model, **FRESH)
                    keep(f"{wire}: tag", server)
                    qa.diagnose(graded, model, **FRESH)
                    keep(f"{wire}: diagnose", server)
    with TavilyServer(qa.Library(REVIEWS)) as server:
        tavily = qa.Tavily("none", base_url=server.url)
        tavily.search("hiccups")
        tavily.fetch(REVIEWS[0]["url"])
        keep("Tavily", server)
    return {step: sent for step, sent in found.items() if sent}
