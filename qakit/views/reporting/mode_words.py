"""Failure modes in the words of a sentence."""

# An answer that is finished and wrong, with no more known about it.
PLAIN_MODES = ("wrong_answer", "wrong_choice")
_DEEDS = {
    **dict.fromkeys(PLAIN_MODES, "were finished but wrong"),
    "loop": "fell into a loop",
    "truncated": "broke off",
    "max_turns": "ran out of turns",
    "refusal": "declined to answer",
    "unsure": "were unsure",
    "no_answer": "gave no answer",
    "not_an_option": "picked none of the options",
    "answer_contradicts_working": "contradicted their own working",
    "never_looked": "used no tool",
    "never_saw": "never saw the reference in any tool result",
    "saw_and_missed": "saw the reference and missed it",
    "near_miss": "came within 5% of the reference",
    "wrong_sign": "had the wrong sign",
    "wrong_scale": "were off by a power of ten",
    "wrong_unit": "had the wrong unit",
    "overconfident": "said yes or no where the reference is maybe",
    "hedged": "said maybe where the reference is yes or no",
    "opposite": "said the opposite of the reference",
    "never_searched": "never searched",
    "review_not_found": "did not find the review",
    "review_not_opened": "found the review but did not open it",
    "reason_not_reached": "opened the review but did not reach the reason",
    "misread": "saw the reason and misread it",
}


def deed(mode: str, count: int = 2) -> str:
    """Return what replies of this mode did, as in "12% broke off"."""
    said = _DEEDS.get(mode) or f"failed as “{mode.replace('_', ' ')}”"
    return said.replace("were ", "was ").replace("their own", "its own") if count == 1 and mode in _DEEDS else said
