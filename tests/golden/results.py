"""Task ids, draws and folds, and the frames that the pipeline and each analysis return."""

import json
import math

import polars as pl

import qakit as qa
from golden.program import ADDRESS, ENVIRONMENTS, QUIET, REVIEWS, play, starter, starters
from golden.surface import qakit_command
from qakit.adapters.trl import prompt_dataset, reward_function

UNSTEADY = ("seconds", "bytes")  # only their dtypes are pinned
OFFLINE = {"general_reasoner": [qa.Rules(), qa.Overlap()], "source_quality": [qa.Rules(), qa.Overlap()]}


def plain(value):
    """Give a value as JSON data, with floats to nine digits and without the stand-in's address."""
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, float):
        return float(f"{value:.9g}") if math.isfinite(value) else str(value)
    return value.replace(ADDRESS, "<server>") if isinstance(value, str) else value


def dtype_of(dtype):
    if isinstance(dtype, pl.Struct):
        return {field.name: dtype_of(field.dtype) for field in dtype.fields}
    return [dtype_of(dtype.inner)] if isinstance(dtype, pl.List) else str(dtype)


def recorded(result):
    if not isinstance(result, pl.DataFrame):
        return {"value": plain(result)}
    columns = result.drop(UNSTEADY, strict=False).to_dict(as_series=False)
    if "config" in columns:  # read, so that settings may be added to it
        columns["config"] = [text and json.loads(text) for text in columns["config"]]
    return {"dtypes": {name: dtype_of(dtype) for name, dtype in result.schema.items()}, "columns": plain(columns)}


def tasks():
    found = {}
    for name in ENVIRONMENTS:
        found[f"load_tasks {name}"] = starter(name)
        for count, seed in [(3, 0), (8, 0), (8, 1)]:
            drawn = qa.load_tasks(name, split="starter", n=count, seed=seed)
            found[f"draw of {name}, n={count}, seed={seed}"] = drawn["task_id"].to_list()
        runs = qa.load_runs(starter(name).select("task_id", answer=pl.lit("yes")), tasks=starter(name))
        labels = runs.select("task_id", "answer", label=True)
        found[f"folds of {name}"] = qa.with_labels(runs, labels).select("task_id", "fold")
    own = [{"question": f"Which  number follows {number}?", "answer": [str(number + 1), "next"]} for number in range(5)]
    found["load_tasks without ids"] = qa.load_tasks(own)
    renamed = [{"id": "007", "Frage": "Größe?", "Gold": "1.10", "subject": "Maße", "level": 2}]
    found["load_tasks with columns"] = qa.load_tasks(renamed, columns={"question": "Frage", "reference": "Gold"})
    borrowed = [{"question": "Does it work?", "context": "It worked.", "answer": "Yes"}]
    found["load_tasks with env"] = qa.load_tasks(borrowed, env="pubmedqa")
    found["exclusion_tasks"] = qa.exclusion_tasks(REVIEWS)
    for seed in (0, 1):
        found[f"draw of exclusions, seed={seed}"] = qa.exclusion_tasks(REVIEWS, per_review=1, seed=seed)[
            "task_id"
        ].to_list()
    return {name: recorded(result) for name, result in found.items()}


def scripted_run(name, shifts):
    """Run twelve tasks of each environment, with a sample for each of `shifts`."""
    samples = []
    for sample, shift in enumerate(shifts):

        def scripted(messages, shift=shift):
            turn = sum(message["role"] == "tool" for message in messages)
            said = play(messages[1]["content"], turn, (), shift)
            if "tool_calls" in said:
                said["tool_calls"][0]["id"] = f"call_{turn}"
            return said

        runs = qa.run_agent(starters(12), scripted, name=name, max_turns=4, **QUIET)
        samples.append(runs.with_columns(sample=pl.lit(sample, runs.schema["sample"])))
    return pl.concat(samples)


def added(before, after):
    """Give the columns that a stage added, having checked that it left the others alone."""
    assert after.select(before.columns).equals(before), "A stage changed the columns that it was given."
    return after.drop(before.columns)


def library_results():
    library = qa.Library(REVIEWS)
    return [library.cache_key, library.search("hiccups Elm 2004"), library.fetch(REVIEWS[0]["url"])]


def analyses():
    runs = scripted_run("a", [0, 2])
    graded = qa.grade(runs, OFFLINE, **QUIET)
    other = qa.grade(scripted_run("b", [1]), OFFLINE, **QUIET)
    scored = qa.reward_breakdown(graded)
    both = pl.concat([scored, qa.reward_breakdown(other)])
    custom = {"components": {"short": pl.col("answer").str.len_chars() < 4}, "weights": {"short": 0.25}}
    answers = graded.drop_nulls("answer").unique(["task_id", "answer"], keep="first", maintain_order=True)
    mostly_agreeing = pl.col("correct") ^ (pl.int_range(pl.len()) % 5 == 0)
    labels = answers.select("task_id", "answer", label=mostly_agreeing, note=pl.lit("Scripted.")).gather_every(2)
    labelled = qa.with_labels(graded, labels)
    regraded = qa.grade(labelled, lambda row: len(row["answer"]) < 8, **QUIET)

    yield "run_agent with a function", runs.select("task_id", "run", "model", "sample", "answer", "stop", "turns")
    yield "grade offline", added(runs, graded)
    yield "reward_breakdown", added(graded, scored)
    yield "reward_breakdown with components", added(graded, qa.reward_breakdown(graded, "accuracy", **custom))
    yield "failure_modes", added(graded, qa.failure_modes(graded))
    yield "advantages", added(scored, qa.advantages(scored))
    yield "with_labels", added(graded, labelled)
    yield "flips", qa.flips(labelled, regraded).drop("messages", "config", "prompt", "context")
    for by in (None, "env"):
        yield f"summarize by {by}", qa.summarize(both, by)
        yield f"compare by {by}", qa.compare(graded, other, by)
        yield f"pass_at_k by {by}", qa.pass_at_k(graded, by=by)
        yield f"agreement by {by}", qa.agreement(labelled, by=by)
        yield f"corrected_accuracy by {by}", qa.corrected_accuracy(labelled, by=by)
    yield "summarize pubmedqa by domain", qa.summarize(scored.filter(env="pubmedqa"), "domain")
    for name in ENVIRONMENTS:
        yield f"audit_reward on {name}", qa.audit_reward(starter(name))
    yield "audit_reward with components", qa.audit_reward(starter("pubmedqa"), "accuracy", **custom)
    yield "probe_grader", qa.probe_grader(starter("source_quality").head(6), qa.Overlap(), **QUIET)

    given = [{"question": "2 + 2?", "reference": "4", "response": "<think>Easy.</think>\\boxed{4}", "mine": 1}]
    yield "load_runs of a table", qa.load_runs(given, name="mine")
    few = scored.filter(pl.col("source_id") == "starter-01")
    for form in ("sft", "preferences"):
        yield f"export {form}", qa.export(few, form).to_list()
    numbered = scored.filter(env="pubmedqa", sample=0).head(3).with_columns(source_id=pl.Series(["11", "12", "13"]))
    yield "export pubmedqa", qa.export(numbered, "pubmedqa")
    yield "prompt_dataset", prompt_dataset(starters(1)).to_list()
    for name in ENVIRONMENTS:
        two = starter(name).head(2)
        completions = [f"<think>Hm.</think>\\boxed{{{two['reference'][0]}}}", "No idea."]
        reward = reward_function(name, judge=OFFLINE.get(name))
        yield f"reward_function of {name}", reward(completions=completions, **prompt_dataset(two)[:])

    yield "Library", library_results()
    explorer, mixer, tuner = qa.explore(few), qa.mix_rewards(few.head(1)), qa.tune(few, qa.Judge(str), probes=0)
    yield "explore().selection", explorer.selection.select("task_id", "sample", "label", "label_note", "fold")
    yield "explore().row", explorer.row["task_id"]
    yield "mix_rewards().weights", mixer.weights
    yield "tune().judge", type(tuner.judge).__name__
    yield "tune().versions", tuner.versions.clear()
    tuner.close()


def command_line():
    """Give what `qakit run` saves. It needs the stand-in."""
    words = ["run", "general_reasoner", "--split", "starter", "-n", "3", "--seed", "1", "--samples", "2"]
    words += ["--model", "policy", "--base-url", f"{ADDRESS}/v1", "--judge", "judge", "--param", "temperature=0.5"]
    qakit_command(*words, "--price", "1", "4", "--name", "mine", "--out", "mine.parquet")
    return qa.load_runs("mine.parquet")
