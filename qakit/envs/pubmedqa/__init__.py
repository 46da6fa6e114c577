"""PubMedQA: yes, no or maybe, from an abstract without its conclusion (Jin et al., 2019)."""

from pathlib import Path

import polars as pl

from qakit.envs.built_in import STARTER, BuiltIn, starter_tasks
from qakit.envs.pubmedqa import tasks as published
from qakit.envs.pubmedqa.export import predictions
from qakit.envs.pubmedqa.labels import FAILURE_MODES, LABELS
from qakit.envs.pubmedqa.rubrics import RUBRICS
from qakit.tables.table import Table

SYSTEM = (
    "You answer a biomedical research question from the abstract of a study. First weigh the evidence inside "
    "<think>...</think>. Then give exactly one of yes, no or maybe inside \\boxed{}."
)
JUDGE_PROMPT = """\
The reference is yes, no or maybe. The answer is correct if it commits to that same label, in any words. It is \
incorrect if it commits to another label, to several, or to none. Do not answer the research question yourself."""


class PubMedQA(BuiltIn):
    splits = (*published.SPLITS, STARTER)
    usual_names = {"source_id": ("pubid", "pmid"), "reference": ("final_decision",)}  # noqa: RUF012
    any_layout = False
    content = ("context",)
    # The thinking may end at any sentence, and the bound keeps an item to seconds on a CPU.
    reply_pattern = r"<think>[A-Z][^<>\\{}\n]{20,320}</think>\n\\boxed\{(yes|no|maybe)\}"
    exports = {"pubmedqa": predictions}  # noqa: RUF012
    package_name = "OpenMed_PubMedQA"

    def load(self, split: str, *, config_name: str | None = None, holdout: float = 0.2) -> Table:
        if split == STARTER:
            return starter_tasks(Path(__file__).parent)
        return published.load(split, config_name, holdout)

    def shape(self, tasks: pl.DataFrame, source: Table, answered: bool = False) -> pl.DataFrame:
        if answered and "context" not in tasks.columns:
            tasks = tasks.with_columns(context=pl.lit(None, pl.String))
        return published.shape(tasks, source)

    def as_label(self, text: str) -> str | None:
        return self.answer_format.read(text)  # files of answers also hold "Final answer: no"

    def training_splits(self, split: str | None, train_split: str | None) -> tuple[str | None, str | None]:
        if split in (None, "holdout_eval") and train_split in (None, "holdout_train", "clean_train"):
            # The published environment trains on holdout_train, which holds most of the official test set.
            return "holdout_eval", train_split or "clean_train"
        return super().training_splits(split, train_split)


ENV = PubMedQA(
    "pubmedqa",
    system=SYSTEM,
    labels=LABELS,
    judge_prompt=JUDGE_PROMPT,
    rubrics=RUBRICS,
    failure_modes=FAILURE_MODES,
)
