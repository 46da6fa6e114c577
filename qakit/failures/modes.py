"""Why each row went wrong, without a model call."""

import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from qakit.envs import BUILT_IN, default_environment, find_environment
from qakit.envs.arguments import OTHER_MODE
from qakit.errors import warn
from qakit.failures.symptoms import symptom_lists
from qakit.failures.tool_modes import TOOL_MODES, tool_modes
from qakit.options import options_in_question
from qakit.replies import breaks_off, read_each, stated_answers, with_current_finals
from qakit.replies.declining import declining
from qakit.schema import FAILURE_MODES, make_room
from qakit.scores.summary import require_graded, score_columns
from qakit.scores.tasks import reference_votes

_LEAST_RUNS, _LEAST_AGREEMENT = 3, 0.8
# Eight words or more, then no full stop or closing mark: "... and so the force on the sec"
_OPEN_ENDED = r"""(?x) (?:\S+\s+){7} \S* [^.?!。"'”’)\]*$\s] \s*$"""
# "which leaves B", or a letter on a line of its own. After a full stop, a capital starts the next sentence.
_ENDS_IN_LETTER = re.compile(r"(?: [^.?!|\s] [ ]+ | [\n(*] ) [A-Z] \Z", re.VERBOSE)
_FULL_STOP = re.compile(r"[.?!]\s")


def failure_modes(graded: pl.DataFrame) -> pl.DataFrame:
    """Say why each row went wrong, without a model call.

    Reads the columns added by `grade`. Adds `failure_mode`, the first of these that applies:

    - anywhere: `error`, `ungraded`, `correct`, `loop`, `truncated`, `max_turns`, `refusal`, `unsure`, `no_answer`
    - pubmedqa: `overconfident` (the reference is maybe), `hedged` (the answer is maybe), `opposite`
    - source_quality, the first step missed: `never_searched`, `review_not_found`, `review_not_opened`,
      `reason_not_reached`, `misread`; and `guessed` in place of `correct` if the agent never saw the reason
    - your own environment: its `failure_modes`, in order
    - anywhere: `not_an_option`, `answer_contradicts_working`
    - any agent with tools: `never_looked`, `never_saw` (no result held the reference), `saw_and_missed`
    - general_reasoner: `wrong_unit`, `near_miss` (within 5%), `wrong_sign`, `wrong_scale`
    - otherwise `wrong_choice` or `wrong_answer`: finished, and wrong. `diagnose` reads those.

    Adds `symptoms`, a list of plain facts about the transcript, on right and wrong rows alike: `loop`, `cut_off`,
    `no_working`, `changed_answer`, `answer_contradicts_working`, `not_an_option`, `refusal`, `language_switch`, and
    for agents `no_tool_use`, `repeated_call`, `tool_error`, `saw_answer` and `leaked_answer`.

    Also adds `suspect_reference`: true for a task on which 80% of three or more runs give the other answer that
    `summarize_tasks` proposes.

    >>> qa.failure_modes(graded).group_by("domain", "failure_mode").len()
    """
    require_graded(graded, "failure_modes", "reference", "answer")
    saved = graded.get_column("failure_mode", default=None) if FAILURE_MODES.is_in(graded) else None
    graded = make_room(graded, FAILURE_MODES)
    rows = score_columns(graded, ["run"], ["env", "reference", "answer", "response", "stop", "verdict"])
    current = with_current_finals(graded)
    # Symptoms are mostly polars' work and the rest mostly Python's, so side by side they use two cores.
    with ThreadPoolExecutor(1) as pool:
        symptoms = pool.submit(symptom_lists, current)
        modes = _modes(rows, current, saved)
        is_suspect = rows["task_id"].is_in(_suspects(graded))
    facts = symptoms.result().hstack(rows.select("answer", "reference"))
    modes = _with_symptoms(graded, modes, facts)
    return graded.with_columns(failure_mode=modes, suspect_reference=is_suspect, symptoms=facts["symptoms"])


def mode_order(env_names: Iterable[str | None] = ()) -> list[str]:
    """Return the modes in the order in which they are shown, with those of the named environments of the user's."""
    envs = [*BUILT_IN.values(), *filter(None, map(find_environment, env_names))]
    general = ["correct", "guessed", "error", "ungraded", "loop", "truncated", "max_turns", "refusal", "no_answer"]
    general += ["unsure", "not_an_option", "answer_contradicts_working", *TOOL_MODES]
    return list(dict.fromkeys([*general, *(mode for env in envs for mode in env.mode_names), OTHER_MODE]))


def _with_symptoms(graded: pl.DataFrame, modes: pl.Series, facts: pl.DataFrame) -> pl.Series:
    """Replace each mode that the symptoms say more about. An environment's own modes stay."""
    finished = [*default_environment().mode_names, OTHER_MODE]
    replaced = {
        # A loop after a stated answer did not make that answer wrong.
        "loop": ["truncated", "no_answer"],
        "refusal": ["unsure", "no_answer", *finished],
        "not_an_option": ["no_answer", *finished],
        "answer_contradicts_working": finished,
    }
    for symptom, vaguer in replaced.items():
        modes = modes.scatter((facts["symptoms"].list.contains(symptom) & modes.is_in(vaguer)).arg_true(), symptom)
    unchosen = modes.is_in(["not_an_option", OTHER_MODE]).arg_true()
    modes = modes.scatter(unchosen.filter(_stops_before_choosing(graded[unchosen])), "truncated")
    rest = modes.is_in(finished).arg_true()
    return modes.scatter(rest, tool_modes(facts[rest]).fill_null(modes.gather(rest)))


def _stops_before_choosing(rows: pl.DataFrame) -> pl.Series:
    """A reply to a task with options is not finished until it picks one, so less evidence shows that it broke off."""
    answer = pl.col("answer").cast(pl.String)
    question = pl.col("question") if rows.schema.get("question") == pl.String else pl.lit(None, pl.String)
    listed = pl.col("options") if rows.schema.get("options") == pl.List(pl.String) else pl.lit(None)
    cases = rows.select(pl.when(answer.str.contains(_OPEN_ENDED)).then(answer), question=question, options=listed)
    stops = [
        text is not None and not _may_choose(text, options or options_in_question(asked or ""))
        for text, asked, options in cases.iter_rows()
    ]
    return pl.Series(stops, dtype=pl.Boolean)


def _may_choose(text: str, options: Sequence[str | None]) -> bool:
    if not options:
        return True
    text = text.strip()
    # "So the speed is 1" concludes nothing in a reply that ends its other sentences with a full stop.
    if any(each.kind != "closing" or not _FULL_STOP.search(text) for each in stated_answers(text)):
        return True
    endings = tuple(option.strip(" .").lower() for option in options if option)
    return text.lower().endswith(endings) or bool(_ENDS_IN_LETTER.search(text))


def _modes(rows: pl.DataFrame, frame: pl.DataFrame, saved: pl.Series | None) -> pl.Series:
    modes = rows.select(_general_mode()).to_series()
    envs = rows["env"].fill_null(default_environment().name)
    for name in envs.unique(maintain_order=True):
        where = (envs == name).arg_true()
        some = frame if len(where) == frame.height else frame[where]
        earlier = None if saved is None else saved.gather(where)
        modes = modes.scatter(where, _environment_modes(name, some, modes.gather(where), earlier))
    return modes.fill_null(OTHER_MODE)


def _general_mode() -> pl.Expr:
    stop, verdict = pl.col("stop"), pl.col("verdict")
    # A log seldom says that a reply was cut off, so the wrong ones are read.
    may_break = ~pl.col("correct") & stop.ne_missing("max_turns") & stop.ne_missing("refused")
    may_break &= ~declining(pl.when(verdict == "unsure").then(pl.coalesce("answer", "response")))
    said = pl.when(may_break).then(pl.coalesce("answer", "response"))
    tests = {
        "error": stop == "error",
        "ungraded": pl.col("correct").is_null(),
        "correct": pl.col("correct"),
        "truncated": (stop == "max_tokens") | read_each(said, breaks_off, pl.Boolean()),
        "max_turns": stop == "max_turns",
        "unsure": verdict == "unsure",
        "no_answer": (verdict == "no_answer") | ~pl.col("answer").str.contains(r"[^\s.]").fill_null(False),
    }
    return pl.coalesce(pl.when(test).then(pl.lit(mode)) for mode, test in tests.items())


def _environment_modes(name: str, rows: pl.DataFrame, modes: pl.Series, saved: pl.Series | None) -> pl.Series:
    """Fill in the modes of one environment's rows. A saved run may name one that this process never defined."""
    if env := find_environment(name):
        return env.find_modes(rows, modes)
    if saved is not None and not saved.has_nulls():
        return modes.fill_null(saved.cast(pl.String))
    if modes.has_nulls():
        warn(
            f"The environment {name!r} is not defined here, so its own failure modes are left out. "
            f"To get them, first run or import the code that makes qa.Environment({name!r}, ...)."
        )
    return default_environment().find_modes(rows, modes)


def _suspects(graded: pl.DataFrame) -> list[str]:
    """Return the tasks whose proposed reference is the answer of nearly every run."""
    if graded["run"].n_unique() < _LEAST_RUNS:
        return []
    votes = reference_votes(graded).drop_nulls("proposed_reference")
    return votes.filter(pl.col("voters") >= _LEAST_RUNS, pl.col("agreement") >= _LEAST_AGREEMENT)["task_id"].to_list()
