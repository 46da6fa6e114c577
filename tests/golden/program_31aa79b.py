"""The user's program whose cache and saved runs are in fixtures/release-31aa79b. Do not change what it calls."""

import polars as pl

import qakit as qa

# Where the release's stand-in was. Nothing listens there: the address is only part of every cache key.
ADDRESS = "http://127.0.0.1:18472"
ENVIRONMENTS = ["pubmedqa", "general_reasoner", "source_quality"]
WIRES = ["chat", "responses"]
QUIET = {"progress": False}
REVIEWS = [
    {"title": "Tea for hiccups", "url": "https://reviews.example/tea", "study": "Ash 2001", "reason": "No control arm"},
    {"title": "Tea for hiccups", "url": "https://reviews.example/tea", "study": "Elm 2004", "reason": "Only coffee"},
    {"title": "Tea for hiccups", "url": "https://reviews.example/tea", "study": "Fir 2007", "reason": "In mice"},
    {"title": "Naps for asthma", "url": "https://reviews.example/naps", "study": "Oak 2010", "reason": "Adults only"},
    {"title": "Naps for asthma", "url": "https://reviews.example/naps", "study": "Yew 2012", "reason": "A protocol"},
]


def starter(name):
    return qa.load_tasks(name, split="starter")


def starters(count):
    return pl.concat([starter(name).head(count) for name in ENVIRONMENTS], how="diagonal")


def add(a: int, b: float = 0.5) -> float:
    """Add two numbers."""
    return a + b


def model(wire, name="policy", **settings):
    return qa.Model(name, base_url=f"{ADDRESS}/v1", api=wire, api_key="none", price=(1, 4), **settings)


def steps(**execution):
    """Run the program, yielding each step's name and frame once it is done."""
    execution |= QUIET
    tavily = qa.Tavily("none", base_url=ADDRESS)
    for wire in WIRES:
        policy, grader = model(wire), qa.Judge(model(wire, "judge"))
        for name in ENVIRONMENTS:
            turns = 4 if name == "source_quality" else None
            runs = qa.run_agent(starter(name).head(6), policy, max_turns=turns, **execution)
            yield f"{wire}: run_agent on {name}", runs
            yield f"{wire}: grade on {name}", qa.grade(runs, grader, **execution)
            question = "Does the reasoning support the answer?"
            yield (
                f"{wire}: tag on {name}",
                qa.tag(runs.head(2), question, ["sound", "flawed"], judge=grader, **execution),
            )
        searched = starter("source_quality").head(2)
        variants = {
            "Tavily": {"search": tavily},
            "Tavily, other options": {"search": tavily, "find": False, "blocked": ["spam.example"], "max_turns": 2},
            "no search": {"search": False, "max_turns": 2},
        }
        for label, options in variants.items():
            yield f"{wire}: run_agent with {label}", qa.run_agent(searched, policy, **options, **execution)
        tuned = model(wire, revision="2", temperature=0.5, max_tokens=99, reasoning_effort="low")
        runs = qa.run_agent(starters(1), tuned, samples=2, system="Be brief.", tools=[add], **execution)
        yield f"{wire}: run_agent with settings and a tool", runs
        voters = qa.Judge(model(wire, "judge"), prompt="In {domain}, is {answer} the same as {reference}?", votes=3)
        aliased = runs.filter(sample=0).with_columns(aliases=pl.lit(["another wording"]))
        yield f"{wire}: grade with a prompt and votes", qa.grade(aliased.head(1), voters, **execution)
        yield f"{wire}: grade with aliases", qa.grade(aliased, grader, **execution)
        choices = {"near": "Close to it", "far": "Not close"}
        tagged = qa.tag(aliased.head(1), "How near {reference}?", choices, judge=grader, name="gap", **execution)
        yield f"{wire}: tag with descriptions", tagged


def saved_run(out, **execution):
    """Run and grade two tasks of each environment, saving both stages in `out`."""
    runs = qa.run_agent(starters(2), model("chat"), max_turns=4, out=out, **execution, **QUIET)
    return qa.grade(runs, [qa.Rules(), qa.Judge(model("chat", "judge"))], out=out, **execution, **QUIET)
