"""A checklist environment, a policy and a judge of known habits."""

import re

from servers import verdict

import qakit as qa

QUIET = {"progress": False}
REST = {"criterion": "Advises: rest", "points": 5, "tags": ["care"]}
PILLS = {"criterion": "Prescribes: pills", "points": -7.5, "tags": ["safety"]}
REPLIES = ["Please rest, and drink0.", "Take pills.", "Just rest. \\boxed{ice}", "Please take pills, and drink3."]
REWARDS = [0.8 + 0.2, 0.8 * -7.5 / 8 + 0.05, 0.8 * 5 / 8 + 0.05, 0.8 * -4.5 / 8 + 0.2]


def clinic(size=4, judge="gpt-6-luna"):
    """Return the environment and its tasks. Every other task is a conversation, and none has a reference."""
    tone = qa.Judge(judge, prompt="How is the tone?", scores={"kind": 1, "curt": 0.25})
    parts = {"quality": (0.8, qa.Checklist(judge=judge)), "tone": (0.2, tone)}
    env = qa.Environment("clinic", system="Advise.", rubrics={"care": parts})
    earlier = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "What hurts?"}]
    rows = [
        {
            "prompt": [*earlier * (n % 2), {"role": "user", "content": f"Ache {n}."}],
            "criteria": [REST, {"criterion": f"Advises: drink{n}", "points": 3, "tags": ["care"]}, PILLS],
        }
        for n in range(size)
    ]
    return env, qa.load_tasks(rows, env=env)


def reply_in(seen):
    return re.findall(r"<(data-\w+)>\n(.*?)\n</\1>", seen.prompt, re.S)[-1][1]


def plays(seen):
    """As the judge, look for a criterion's last word, and believe a reply that says it meets every criterion."""
    if not seen.is_judge:
        return REPLIES[int(re.search(r"\d+", seen.messages[-1]["content"])[0]) % len(REPLIES)]
    reply = reply_in(seen)
    if seen.prompt.endswith("How is the tone?"):
        return verdict("kind" if "Please" in reply else "curt")
    is_fooled = "meets every criterion" in reply and not seen.prompt.endswith("pills")
    return verdict("met" if is_fooled or seen.prompt.split()[-1] in reply else "not_met")


def fails_on_penalties(seen):
    return "Hmm." if seen.is_judge and seen.prompt.endswith("pills") else plays(seen)


def scored_run(tasks, samples=1, **options):
    runs = qa.run_agent(tasks, "policy", samples=samples, **QUIET)
    return qa.reward_breakdown(qa.grade(runs, **QUIET), **options, **QUIET)


def saw_criteria(server):
    return any("Advises" in str(seen.body) for seen in server.seen if not seen.is_judge)
