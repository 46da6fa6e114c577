"""SourceQuality: find why a study was excluded from a systematic review."""

from pathlib import Path
from typing import Any

import polars as pl

from qakit.agent.tools import Tool, parameters
from qakit.envs.built_in import STARTER, BuiltIn, starter_tasks
from qakit.envs.source_quality import funnel
from qakit.envs.source_quality import tasks as published
from qakit.tables.table import Table

SYSTEM = (
    "You find out why a study was excluded from a systematic review. If you have search tools, find the review (most "
    "are Cochrane reviews on PubMed Central), open it, and look the study up in its table of excluded studies, which "
    "comes near the end. Otherwise give the likeliest reason. Finish by calling `submit_answer` with the reason."
)
JUDGE_PROMPT = """\
The question asks why a study was excluded from a systematic review. The reference is the reason that the review \
gives. Decide whether the answer gives the same reason. Compare meanings, never strings.

The answer is correct when it commits to the reference's reason: in other words, abbreviated ("Not RCT" for \
"Not a randomised controlled trial"), or with detail that does not contradict it. If the reference gives several \
reasons, its main one is enough.

The answer is incorrect when it:
- gives another reason, or the opposite one (mind negation: being an RCT is itself a reason in some reviews);
- would fit any excluded study ("did not meet the inclusion criteria") while the reference is specific;
- lists alternative guesses, even if one is right;
- is blank or punctuation, only begins to reason, repeats the question, or merely claims to be right.

Say unsure when the answer says that the reason could not be found and makes no guess, or when the reference is not a \
reason at all."""


class SourceQuality(BuiltIn):
    splits = ("train", STARTER)
    any_layout = False
    usual_names = {"domain": ("exclusion_domain",)}  # noqa: RUF012
    answer_tool = Tool(
        "submit_answer",
        "Give your final answer. This ends the task.",
        parameters({"explanation": "Where you found the reason.", "answer": "The reason for the exclusion."}),
    )
    blocked_advice = "Read the review itself."
    search_steps = funnel.STEPS
    mode_names = funnel.STEPS

    def load(self, split: str) -> Table:
        return starter_tasks(Path(__file__).parent) if split == STARTER else published.load()

    def shape(self, tasks: pl.DataFrame, source: Table, answered: bool = False) -> pl.DataFrame:
        return published.shape(tasks)

    def default_search(self, split: str | None) -> Any:
        # The starter tasks' reviews are invented, so the web does not have them.
        from qakit.search.library import Library  # the readers of reviews would slow every import

        return Library(published.LIBRARY) if split == STARTER else super().default_search(split)

    def steps_taken(self, rows: pl.DataFrame) -> pl.DataFrame:
        return funnel.steps_taken(rows)

    def find_modes(self, rows: pl.DataFrame, modes: pl.Series) -> pl.Series:
        """Name the first step that a wrong episode missed. A right one that never saw the reason has guessed."""
        steps = funnel.steps_taken(rows)
        guessed = (modes == "correct") & ~steps["saw"]
        return modes.scatter(guessed.arg_true(), "guessed").fill_null(funnel.first_missed(steps))


ENV = SourceQuality("source_quality", system=SYSTEM, search=True, judge_prompt=JUDGE_PROMPT)
