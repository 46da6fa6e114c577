"""PubMedQA: yes, no or maybe, from an abstract without its conclusion (Jin et al., 2019)."""

from qakit.envs.definition import Environment
from qakit.envs.pubmedqa import tasks
from qakit.envs.pubmedqa.scoring import LABELS, RUBRICS, read_answer

SYSTEM = (
    "You answer a biomedical research question from the abstract of a study. First weigh the evidence inside "
    "<think>...</think>. Then give exactly one of yes, no or maybe inside \\boxed{}."
)
JUDGE_PROMPT = """\
The reference is yes, no or maybe. The answer is correct if it commits to that same label, in any words. It is \
incorrect if it commits to another label, to several, or to none. Do not answer the research question yourself."""

ENV = Environment(
    name="pubmedqa",
    splits=tasks.SPLITS,
    load=tasks.load,
    shape=tasks.shape,
    system=SYSTEM,
    judge_prompt=JUDGE_PROMPT,
    rubrics=RUBRICS,
    usual_names={"source_id": ("pubid", "pmid"), "reference": ("final_decision",)},
    content=("context",),
    labels=LABELS,
    read_answer=read_answer,
    # The thinking may end at any sentence, and the bound keeps an item to seconds on a CPU.
    reply_pattern=r"<think>[A-Z][^<>\\{}\n]{20,320}</think>\n\\boxed\{(yes|no|maybe)\}",
)
