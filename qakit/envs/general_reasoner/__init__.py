"""GeneralReasoner: questions across many fields, from WebInstruct-verified (Ma et al., 2025)."""

from pathlib import Path

import polars as pl

from qakit.agent.tools import Tool, parameters
from qakit.envs.built_in import STARTER, BuiltIn, starter_tasks
from qakit.options import question_with_options
from qakit.tables.downloads import from_hub
from qakit.tables.table import Table

_REPOSITORY = "TIGER-Lab/WebInstruct-verified"

SYSTEM = (
    "Work out the answer to the user's question, then call the `answer` tool once. Give it only the final result, with "
    "its unit if it has one. For multiple choice, give the letter and its text."
)


class GeneralReasoner(BuiltIn):
    splits = ("test", "train", STARTER)
    answer_tool = Tool("answer", "Give your final answer. This ends the task.", parameters({"answer": "The result."}))
    mode_names = ("near_miss", "wrong_sign", "wrong_scale", "wrong_unit", "wrong_choice")

    def load(self, split: str) -> Table:
        if split == STARTER:
            return starter_tasks(Path(__file__).parent)
        files = f"data/{split}[-.]*parquet"  # train-00000-of-00001.parquet, but not train_legacy-*
        return Table(from_hub(_REPOSITORY, "webinstruct", files), _REPOSITORY)

    def shape(self, tasks: pl.DataFrame, source: Table, answered: bool = False) -> pl.DataFrame:
        if "answer_type" in tasks.columns and "category" not in tasks.columns:
            tasks = tasks.with_columns(category="domain")
        if "options" not in tasks.columns:
            return tasks.with_columns(prompt="question")
        prompts = [question_with_options(*row) for row in tasks["question", "options"].iter_rows()]
        return tasks.with_columns(prompt=pl.Series(prompts, dtype=pl.String))

    def find_modes(self, rows: pl.DataFrame, modes: pl.Series) -> pl.Series:
        from qakit.envs.general_reasoner.error_types import error_types  # the graders' patterns would slow every import

        unexplained = modes.is_null().arg_true()
        read = rows.select(pl.col("^(reference|answer|final_answer|question|options)$"))
        return modes.scatter(unexplained, error_types(read[unexplained]))


ENV = GeneralReasoner("general_reasoner", system=SYSTEM)
