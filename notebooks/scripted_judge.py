"""A script that stands in for a checklist's judge where there is no key. It looks for patterns, and reads nothing."""

import json
import re

PATTERNS = {
    "Works in numbered or ordered steps.": r"(?im)^\W*(?:step )?[12][.:)] |\bfirst\b[\s\S]*\b(?:next|then)\b",
    "Checks its result.": r"(?i)\b(?:check|verif|confirm)",
    "Settles for an approximation or a guess.": r"(?i)approx|\bguess|≈",
}


def pattern_judge(messages):
    """Say that a criterion is met if its pattern is in the reply."""
    request = messages[-1]["content"]
    criterion = request.rpartition("The criterion:\n")[2].strip()
    if criterion not in PATTERNS:
        raise ValueError(f"The script has no pattern for {criterion!r}. Set JUDGE in the first cell.")
    reply = re.search(r"The reply to assess:\n<(data-\w+)>\n(.*)\n</\1>", request, re.S)[2]
    verdict = "met" if re.search(PATTERNS[criterion], reply) else "not_met"
    return json.dumps({"reasoning": "By a pattern.", "verdict": verdict})
