"""The user's program whose cache and saved runs are in fixtures/release-58288b3. Do not change what it calls."""

import json
import re

import polars as pl

import qakit as qa

QUIZ = [
    {"question": "Which is a river?", "choices": ["Danube", "Etna", "Sahara"], "answer": "A"},
    {"question": "Which is a gas?", "choices": ["Tin", "Neon", "Salt"], "answer": "B"},
    # Two tasks with one stem and one key: only their options differ.
    {"question": "Which is the odd one out?", "choices": ["Oak", "Trout", "Elm"], "answer": "B"},
    {"question": "Which is the odd one out?", "choices": ["Red", "Seven", "Blue"], "answer": "B"},
    {"question": "Which is a planet?", "choices": ["Vega", "Titan", "Mars"], "answer": "C"},
]
ANSWERED_QUIZ = [
    {"question": "Which is a fruit?", "choices": ["Leek", "Plum"], "reference": "B", "response": "\\boxed{B}"},
    {"question": "Which is larger?", "choices": ["A whale", "A wren"], "reference": "A", "response": "\\boxed{B}"},
    {"question": "Which is larger?", "choices": ["A lake", "A drop"], "reference": "A", "response": "\\boxed{A}"},
]
CAPITALS = [
    {"question": "What is the capital of Peru?", "reference": "Lima", "response": "\\boxed{Lima}"},
    {"question": "What is the capital of Norway?", "reference": "Oslo", "response": "It is the city of Oslo."},
    {"question": "What is the capital of Ghana?", "reference": "Accra", "response": "\\boxed{Kumasi}"},
    {"question": "What is the capital of Nepal?", "reference": "Kathmandu", "response": "\\boxed{Kathmandu}"},
    {"question": "What is the capital of Cuba?", "reference": "Havana", "response": "\\boxed{La Habana}"},
    {"question": "What is the capital of Fiji?", "reference": "Suva", "response": "\\boxed{Nadi}"},
]
ORDERS = {"item": ["bolts", "nuts", "washers"], "shipped": [20, 5, 15], "answer": [100, 70, 25]}
LOGIC = "Does the reasoning support the answer?"


def stock(item: str) -> int:
    """Return the number of this item in the warehouse."""
    return {"bolts": 120, "nuts": 75, "washers": 40}.get(item, 0)


def read_count(text):
    found = re.search(r"COUNT: *(\d+)", text)
    return found[1] if found else None


def is_short(row):
    return len(row["response"]) < 12


def always_b(messages):
    return "\\boxed{B}"


def tone_judge(messages):
    return json.dumps({"reasoning": "It says little.", "verdict": "curt"})


def warehouse():
    return qa.Environment(
        "stored_warehouse",
        system="You keep a warehouse. Look the stock up, and end with COUNT: <number>.",
        prompt=pl.format("We ship {} {}. How many are left?", "shipped", "item"),
        read_answer=read_count,
        tools=[stock],
        grader=qa.Rules(),
        rubrics={"brief": {"accuracy": (0.9, pl.col("correct")), "short": (0.1, is_short)}},
        failure_modes={"never_looked": pl.col("tool_calls") == 0},
    )


def model(address, name, **settings):
    return qa.Model(name, base_url=f"{address}/v1", api_key="none", price=(1, 4), **settings)


def judge(address):
    return qa.Judge(model(address, "judge"))


def quiz():
    return qa.load_tasks(QUIZ)


def mixed(address, **execution):
    """Take tasks of five kinds through the four stages that a folder saves."""
    numbered = [{"id": f"q{number}", **task} for number, task in enumerate(QUIZ[2:4])]
    tasks = [
        quiz(),
        qa.load_tasks(numbered),
        qa.load_tasks([{"question": task["question"], "answer": task["reference"]} for task in CAPITALS[:3]]),
        qa.load_tasks("pubmedqa", split="starter").head(2),
        qa.load_tasks(pl.DataFrame(ORDERS), env=warehouse()),
    ]
    runs = qa.run_agent(pl.concat(tasks, how="diagonal"), model(address, "policy"), **execution)
    graded = qa.grade(runs, [qa.Rules(), judge(address)], **execution)
    tagged = qa.tag(graded, LOGIC, ["sound", "flawed"], judge=judge(address), name="logic", **execution)
    return qa.diagnose(tagged, judge(address), **execution)


def own_environment(address, **execution):
    """Run twice in an environment with a tool, and use its own grader, rubric and failure mode."""
    tasks = qa.load_tasks(pl.DataFrame(ORDERS), env=warehouse())
    runs = qa.run_agent(tasks, model(address, "policy", api="responses"), samples=2, **execution)
    return qa.failure_modes(qa.reward_breakdown(qa.grade(runs, **execution)))


def with_headers(address, **execution):
    """Run and tag with models that send a header of their own."""
    headers = {"extra_headers": {"X-Team": "evals"}}
    runs = qa.run_agent(quiz().head(2), model(address, "routed policy", **headers), **execution)
    choices = {"near": "Close to it", "far": "Not close"}
    reader = model(address, "routed judge", **headers)
    return qa.tag(runs, "How near is it to {reference}?", choices, judge=reader, name="gap", **execution)


def with_functions(address, **execution):
    """Run and tag with Python functions as the models. Their replies are saved, and never cached."""
    graded = qa.grade(qa.run_agent(quiz(), always_b, **execution), qa.Rules(), **execution)
    return qa.tag(graded, "What is the tone?", ["kind", "curt"], judge=tone_judge, name="tone", **execution)


def loaded_quiz(address, **execution):
    """Have a judge grade multiple-choice answers that were made elsewhere."""
    return qa.grade(qa.load_runs(ANSWERED_QUIZ, name="elsewhere"), judge(address), **execution)


def loaded_capitals(address, **execution):
    """Have a judge grade free answers that were made elsewhere. These are the tuner's rows."""
    return qa.grade(qa.load_runs(CAPITALS, name="elsewhere"), judge(address), **execution)


PROGRAMS = {
    program.__name__: program
    for program in (mixed, own_environment, with_headers, with_functions, loaded_quiz, loaded_capitals)
}
