"""Show that reading a reply takes time in proportion to its length, whatever it holds.

Run `python tests/benchmarks/replies.py`. Four times the text should take about four times as long.
"""

import time

from qakit.agent.text_calls import calls_in_text
from qakit.replies import final_answer, read_free_text, read_label
from qakit.replies.thinking import thinking_of

OPENINGS = ["The answer is ", "\\boxed{1}", "<tool_call>"]
FILLERS = [
    *("*", " ", "\n", "{", "$", "1", "#", "a. So ", "answer ", "answer is ", "answer: yes ", "答案是", "#### 1 "),
    *("\\boxed{", "\\boxed{2}, ", "\\boxed{2} or \\boxed{3} ", "<answer>", "<answer>1</answer>", "<tool_call>"),
    *("<search>", "<search>a</search>", "\n<information>", "</code><a>", "\nQ: ", "\nAction ", "\n```", "$a", "x = 1 "),
]
SHORT, LONG = 5_000, 20_000


def seconds(reply):
    start = time.process_time()
    final_answer(reply)
    read_free_text(reply)
    read_label(reply, ("yes", "no"))
    thinking_of(reply)
    calls_in_text(reply, ["answer"])
    return time.process_time() - start


def main():
    rows = []
    for opening in OPENINGS:
        for filler in FILLERS:
            short, long = (seconds(opening + filler * (size // len(filler))) for size in (SHORT, LONG))
            rows.append((long, short, opening, filler))
    for long, short, opening, filler in sorted(rows, reverse=True)[:6]:
        print(
            f"{opening!r} + {filler!r}: {short * 1000:.0f} ms for {SHORT:,} characters, {long * 1000:.0f} for {LONG:,}"
        )


if __name__ == "__main__":
    main()
