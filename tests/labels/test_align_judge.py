"""`align_judge` with scripted judges and writers. The labels want a unit, which the judge ignores until it is told."""

import json
import pickle
import re
import warnings

import numpy as np
import polars as pl
import pytest
from servers import error, verdict

import qakit as qa
from qakit.errors import QakitWarning
from qakit.labels.alignment.rules import objection
from qakit.labels.alignment.scores import kappa_gain_interval

UNIT = "An answer needs its unit."
PROMPT = "Grade it {as JSON}.\nQ: {question}\nR: {reference}\nA: {answer}"


def labelled(n=48):
    """A third of the answers are right, a third lack the unit, and a third have the wrong number."""
    rows = [
        {
            "question": f"How long is trail T{i:03}?",
            "reference": f"{1000 + i} km",
            "answer": [f"{1000 + i} km", f"{1000 + i}", f"{7000 + i} km"][i % 3],
            "label": i % 3 == 0,
        }
        for i in range(n)
    ]
    frame = qa.with_labels(qa.load_runs(rows))
    note = pl.when(~pl.col("answer").str.ends_with("km")).then(pl.format("No unit in {}", "answer"))
    return frame.with_columns(label_note=note)


def judge(messages):
    prompt = messages[-1]["content"]
    answer = re.search(r"<(data-\w+)>\n(.*)\n</\1>", prompt, re.S)[2]
    reference = re.search(r"(?:R: |Reference answer:\n)(\d+)", prompt)[1]
    accepted = answer == f"{reference} km" or (answer == reference and UNIT not in prompt)
    if "Accept everything" in prompt or ("Trust lists" in prompt and " or " in answer):
        accepted = True
    if "Reject everything" in prompt:
        accepted = False
    if "Choke" in prompt and answer == reference:
        raise RuntimeError("choked")
    return verdict("correct" if accepted else "incorrect", f"Read {answer}.")


class Writer:
    """Gives its proposals in turn, and then the last one again."""

    def __init__(self, *proposals):
        self.proposals = proposals
        self.requests = []

    def __call__(self, messages):
        proposal = self.proposals[min(len(self.requests), len(self.proposals) - 1)]
        self.requests.append(json.dumps(messages))
        if isinstance(proposal, Exception):
            raise proposal
        return json.dumps({"reasoning": "", "rules": proposal}) if isinstance(proposal, list) else proposal


def align(writer, frame=None, grader=None, **arguments):
    arguments = {"rounds": 1, "probes": 2, "progress": False} | arguments
    frame = labelled() if frame is None else frame
    return qa.align_judge(frame, grader or qa.Judge(judge, prompt=PROMPT), writer=writer, **arguments)


def test_a_rule_is_learnt_and_shown_on_held_out_rows():
    aligned = align(Writer([UNIT]), rounds=4)
    assert aligned.prompt.startswith(PROMPT + "\n") and aligned.prompt.endswith(f"- {UNIT}")
    assert aligned.history["kept"].to_list() == [True, True]  # nothing is left to learn after one round
    frame = labelled()
    held_out = frame.filter(fold="held_out")
    before = qa.agreement(qa.grade(held_out, qa.Judge(judge, prompt=PROMPT), progress=False))["kappa"].item()
    result = aligned.held_out.row(0, named=True)
    assert (result["compared"], result["kappa_before"], result["kappa_after"]) == (held_out.height, before, 1)
    assert 0 < result["gain_low"] < result["gain"] == 1 - before < result["gain_high"]
    graded = qa.grade(frame, pickle.loads(pickle.dumps(aligned)), progress=False)
    assert graded["correct"].equals(frame["label"])


def test_held_out_rows_reach_neither_the_writer_nor_a_choice():
    frame = labelled()
    held_out = frame.filter(fold="held_out")
    twin = held_out.head(1).with_columns(task_id=pl.lit("twin"), fold=pl.lit("tune"))
    frame = pl.concat([frame, twin])
    seen = []

    def watched(messages):
        seen.append(messages[-1]["content"])
        return judge(messages)

    writer = Writer(["Accept everything."], [UNIT, "Trust lists."], [UNIT])
    aligned = align(writer, frame, qa.Judge(watched, prompt=PROMPT), rounds=3)
    secrets = [*held_out["question"], *held_out["reference"], *held_out["answer"]]
    assert [text for text in secrets if text in "".join(writer.requests)] == []
    assert "No unit in" in writer.requests[0] and "Read 1" in writer.requests[0]
    assert "Accept everything" in writer.requests[1]
    is_secret = [any(text in request for text in secrets) for request in seen]
    assert is_secret == sorted(is_secret) and sum(is_secret) == 2 * (held_out.height + 1)

    flipped = frame.with_columns(label=pl.col("label") ^ (pl.col("fold") == "held_out")).reverse()
    again = Writer(*writer.proposals)
    assert align(again, flipped, rounds=3).history.equals(aligned.history)
    assert again.requests == writer.requests


TUNING = labelled().filter(fold="tune")


@pytest.mark.parametrize(
    ("rules", "reason"),
    [
        (["Accept everything."], "no better"),
        (["Reject everything."], "no better"),
        (["Be careful."], "no better"),
        ([UNIT, f"Reject {TUNING['answer'][1]}."], "copies"),
        ([UNIT, f"Be strict on '{TUNING['question'][0].upper()}'."], "copies"),
        ([UNIT, "Trust lists."], "probes that must fail.*guesses"),
        ([UNIT, "Say {label}."], "placeholder"),
        ([UNIT, "Think. " * 300], "too long"),
        ([], "no change"),
    ],
)
def test_a_bad_proposal_is_dropped(rules, reason):
    aligned = align(Writer(rules))
    assert aligned.prompt == PROMPT
    assert aligned.history["kept"].to_list() == [True, False]
    assert re.search(reason, aligned.history["reason"][1])
    assert "unchanged" in aligned.summary and aligned.held_out["gain"].item() == 0


@pytest.mark.parametrize(
    ("rule", "copied"),
    [
        ("Use your own knowledge, to within 5 percent. Say yes if so.", None),
        ("Reject 'knowledge'.", "knowledge"),
        ("Accept Oslo.", "oslo"),
        ("Accept oslo, copper and knowledge.", "copper"),
        ("Accept 东京都。", "东 京 都"),
    ],
)
def test_an_everyday_word_is_no_copy(rule, copied):
    answers = ["knowledge", "Oslo", "copper", "5", "东京都", "yes", "yes", "yes"]
    tuning = pl.DataFrame({"answer": answers}).with_row_index("task_id")
    tuning = tuning.with_columns(question=pl.lit("Which?"), reference=pl.lit("That."))
    found = objection([rule], PROMPT, tuning)
    assert copied in found if copied else found is None


def test_accepting_everything_does_not_beat_a_judge_worse_than_chance():
    aligned = align(Writer(["Accept everything."]), labelled().with_columns(~pl.col("label")))
    assert aligned.history["kappa"][0] < 0 and "no better than chance" in aligned.history["reason"][1]


def test_failing_on_the_hard_rows_gains_nothing():
    with pytest.warns(QakitWarning, match="no verdict on.*choked"):
        assert align(Writer(["Choke."])).prompt == PROMPT


@pytest.mark.parametrize("reply", [RuntimeError("down"), qa.QakitError("wrong key"), "Sure!", '{"rules": "Be kind."}'])
def test_a_failed_writer_is_reported_and_costs_no_kept_rule(reply):
    slip = pl.col("task_id") == TUNING["task_id"][0]
    frame = labelled().with_columns(label=pl.col("label") ^ slip)
    with pytest.warns(QakitWarning, match="round 2.*The writer"):
        aligned = align(Writer([UNIT], reply), frame, rounds=2)
    assert aligned.prompt.endswith(UNIT) and aligned.held_out["kappa_after"].item() == 1
    assert aligned.history["error"][2] and aligned.history["prompt"][2] is None
    assert aligned.suspect_labels["task_id"].to_list() == [TUNING["task_id"][0]]


@pytest.fixture
def hosted(server):
    """Align with a judge and a writer on the server, at a cent a call."""
    server.reply = lambda seen: judge(seen.messages) if seen.is_judge else Writer([UNIT])(seen.messages)
    grader = qa.Judge(qa.Model("m", price=(100, 0)), prompt=PROMPT)
    return lambda **arguments: align(None, grader=grader, concurrency=2, **arguments)


def test_calls_are_announced_and_a_repeat_is_free(hosted, server, capsys):
    first = hosted(progress=True)
    said = capsys.readouterr().err
    calls = len(server.seen)
    assert calls <= int(re.search(r"up to (\d+) calls", said.splitlines()[0])[1])
    assert first.summary in said
    assert first.history["cost_usd"].sum() + first.held_out["cost_usd"].item() == pytest.approx(calls / 100)
    second = hosted(budget_usd=0)
    assert len(server.seen) == calls
    assert second.prompt == first.prompt and second.history.equals(first.history)


@pytest.mark.parametrize("budget", [0.05, 0.7])
def test_a_spent_budget_loses_nothing(hosted, server, budget):
    with pytest.warns(QakitWarning, match="budget was spent"):
        stopped = hosted(budget_usd=budget)
    assert stopped.prompt == PROMPT and len(server.seen) <= budget * 100 + 2
    assert stopped.held_out["ungraded"].item() == (0 if budget > 0.5 else stopped.held_out["n"].item())
    assert "unchanged" in stopped._repr_html_()
    assert hosted().prompt.endswith(UNIT)
    assert len({seen.prompt for seen in server.seen}) == len(server.seen)


def test_an_interrupt_loses_nothing(hosted, server):
    def interrupt(tally):
        if tally.usd > 0.3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        hosted(progress=interrupt)
    assert hosted().prompt.endswith(UNIT)
    assert len(server.seen) - len({seen.prompt for seen in server.seen}) <= 2  # those in flight


def test_a_writer_with_a_wrong_key_is_reported(server):
    server.reply = lambda seen: error(401, "Wrong key.")
    with pytest.warns(QakitWarning, match="The writer failed"):
        assert align("m", rounds=3).history.height == 2


def test_only_rows_that_reach_the_judge_count_and_each_answer_once():
    def far_off(row):
        return False if row["answer"].startswith("7") else None

    frame = labelled(72)
    twice = pl.concat([frame, frame.with_columns(run=pl.lit("again"))])
    writer = Writer([UNIT])
    aligned = align(writer, twice, [far_off, qa.Judge(judge)])
    reaching = frame.filter(~pl.col("answer").str.starts_with("7"))
    assert aligned.history["compared"][0] + aligned.held_out["n"].item() == reaching.height
    assert "answer: 7" not in writer.requests[0]
    assert aligned.prompt.startswith("Decide whether") and aligned.prompt.endswith(UNIT)


@pytest.mark.parametrize(
    ("frame", "arguments", "message"),
    [
        (labelled().drop("label"), {}, "Label at least 20"),
        (labelled().with_columns(label=None), {}, "Add at least 20 more"),
        (labelled().with_columns(label=True), {}, "Add at least 4 more.*2 labelled wrong"),
        (pl.concat([TUNING.head(7), labelled().filter(fold="held_out")]), {}, "more: 3 in the fold tune"),
        (labelled(), {"grader": [qa.Rules()]}, "Pass Judge"),
        (labelled(), {"rounds": 0}, "rounds"),
        (labelled(), {"out": "x.parquet"}, "no out="),
    ],
)
def test_bad_input_is_refused_before_any_call(frame, arguments, message):
    writer = Writer([UNIT])
    with pytest.raises(qa.QakitError, match=message):
        align(writer, frame, **arguments)
    assert not writer.requests


def test_the_notebook_view_shows_text_as_text():
    frame = labelled().with_columns(label_note=pl.lit("<img src=x>"), label=pl.col("label") ^ (pl.row_index() < 4))
    aligned = align(Writer([UNIT, "<script>{{ 7 * 7 }}"]), frame, qa.Judge(judge, prompt="<i>" + PROMPT))
    page = aligned._repr_html_()
    assert not re.search("<(img|script|i)[ >]", page)
    assert all(text in page for text in ("&lt;img", "&lt;script&gt;{{ 7 * 7 }}", "&lt;i&gt;", aligned.summary))


def test_the_interval_of_the_gain_covers_no_change_and_respects_tasks():
    random = np.random.default_rng(1)
    misses = 0
    for _ in range(60):
        label, before, after = random.random((3, 30)) < [[0.5], [0.15], [0.15]]
        low, high = kappa_gain_interval(
            pl.DataFrame({"label": label, "before": label ^ before, "after": label ^ after})
        )
        misses += not low < 0 < high
    assert misses <= 6

    label = [True, False] * 10
    three_fixed = pl.DataFrame({"label": label, "before": [False, True, False, *label[3:]], "after": label})
    repeated = pl.concat([three_fixed.with_row_index("task_id")] * 3)
    assert kappa_gain_interval(three_fixed)[0] < 0
    assert kappa_gain_interval(repeated)[0] < kappa_gain_interval(repeated.drop("task_id"))[0]


@pytest.mark.parametrize("prompt", ["{question} {refrence} {answer}", "Compare with { Reference }."])
def test_a_misspelt_placeholder_is_refused_before_any_call(prompt):
    judge = qa.Judge(lambda messages: pytest.fail("The judge was asked."), prompt=prompt)
    with pytest.raises(qa.QakitError, match=r"Did you mean \{reference\}"):
        qa.grade(TUNING.head(1), judge, progress=False)


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("{question} {answer}", ["no {reference}"]),
        ("Is {answer} polite?", []),  # the question and the reference are added
        ("{question} {aliases} {answer}", []),
        ('\\boxed{Answer} is fine. Reply {"answer": 1}. {question} {reference} {answer}', []),
    ],
)
def test_grade_warns_of_a_prompt_before_any_call(prompt, expected):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warned = []

        def model(messages):
            warned.append(len(caught))
            return verdict("correct")

        qa.grade(TUNING.head(1), qa.Judge(model, prompt=prompt), progress=False)
    assert warned == [len(expected)]
    assert all(re.search(text, str(each.message)) for text, each in zip(expected, caught, strict=True))
