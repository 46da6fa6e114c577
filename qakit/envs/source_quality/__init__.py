"""SourceQuality: find why a study was excluded from a systematic review."""

from qakit.agent.tools import Tool, parameters
from qakit.envs.definition import ACCURACY, Environment
from qakit.envs.source_quality import tasks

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

ENV = Environment(
    name="source_quality",
    splits=("train", "starter"),
    load=tasks.load,
    shape=tasks.shape,
    system=SYSTEM,
    judge_prompt=JUDGE_PROMPT,
    rubrics={"accuracy": {"accuracy": (1.0, ACCURACY)}},
    usual_names={"domain": ("exclusion_domain",)},
    answer_tool=Tool(
        "submit_answer",
        "Give your final answer. This ends the task.",
        parameters({"explanation": "Where you found the reason.", "answer": "The reason for the exclusion."}),
    ),
    searches=True,
    max_turns=20,
)
