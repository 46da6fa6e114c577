"""GeneralReasoner: questions across many fields, from WebInstruct-verified (Ma et al., 2025)."""

import polars as pl

from qakit.agent.tools import Tool, parameters
from qakit.envs.definition import ACCURACY, Environment, starter
from qakit.readers.downloads import from_hub
from qakit.readers.tables.table import Table

_REPOSITORY = "TIGER-Lab/WebInstruct-verified"

SYSTEM = (
    "Work out the answer to the user's question, then call the `answer` tool once. Give it only the final result, with "
    "its unit if it has one. For multiple choice, give the letter and its text."
)
JUDGE_PROMPT = """\
Decide whether the answer means the same as the reference answer. Take the reference as true; do not solve the \
question yourself.

The answer is correct when it commits to the reference's result, in whatever form:
- an equivalent expression, fraction, percentage or unit, or a unit left out that the question fixes;
- a number that differs from the reference only as far as rounding explains;
- for multiple choice, the right letter, that option's text, or both;
- a synonym or paraphrase, or extra detail that does not contradict the reference.

The answer is incorrect when it:
- differs in value, sign, magnitude, unit or option;
- leaves out a part that the question asks for and the reference gives;
- offers several alternatives, even if one is right;
- states no result: it is blank or punctuation, only starts to reason, repeats the question, or just says it is right.

Say unsure only if the reference is too unclear to compare with."""


def load(split: str) -> Table:
    if split == "starter":
        return starter("general_reasoner")
    return Table(from_hub(_REPOSITORY, None, split, "webinstruct", f"data/{split}*.parquet"), _REPOSITORY)


def shape(tasks: pl.DataFrame, source: Table) -> pl.DataFrame:
    if "answer_type" in tasks.columns and "category" not in tasks.columns:
        tasks = tasks.with_columns(category="domain")
    return tasks.with_columns(prompt="question")


ENV = Environment(
    name="general_reasoner",
    splits=("test", "train", "starter"),
    load=load,
    shape=shape,
    system=SYSTEM,
    judge_prompt=JUDGE_PROMPT,
    rubrics={"accuracy": {"accuracy": (1.0, ACCURACY)}},
    answer_tool=Tool("answer", "Give your final answer. This ends the task.", parameters({"answer": "The result."})),
)
