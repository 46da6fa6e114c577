"""What a table and a log have in common: finding each row's task, and filling in `run_agent`'s columns."""

import json
from collections.abc import Callable, Sequence

import polars as pl

from qakit.agent.ending import OUT_OF_TURNS, outcome, read_ending
from qakit.agent.text_calls import calls_in_text
from qakit.agent.tools import ANSWER_TOOLS
from qakit.conversations import openings
from qakit.envs import Environment, environment
from qakit.errors import QakitError
from qakit.frames import once_each
from qakit.messages import Json, message
from qakit.migrations.variants import places_by_released_id
from qakit.replies import FINAL_ANSWER, THINKING, read_label
from qakit.schema import RUN, drop_from, keep_own
from qakit.tables.literals import unpacked
from qakit.tables.typed_values import as_text

Where = Callable[[int], str]  # from a row's index to its place in the source, for a message

_READABLE_STOPS = (None, "answered", "max_tokens")
_READ = pl.Schema({name: RUN[name] for name in ("answer", "stop", "error")})
_UNRUN_CALL = (
    "The reply is a tool call that was left in the text and never run. "
    "Turn on the server's parser for this model's tool calls, or use run_agent, which runs them."
)


def tasks_of_rows(tasks: pl.DataFrame, ids: Sequence[str | None], where: Where) -> pl.DataFrame:
    """Return the task of each id, which is a `task_id` or a `source_id`."""
    tasks = drop_from(tasks, "run_agent").unique("task_id", keep="first", maintain_order=True)
    places: dict[str | None, int | None] = {}  # None where several tasks share the id
    for place, source_id in enumerate(tasks["source_id"]):
        if source_id is not None:
            places[source_id] = None if source_id in places else place
    places |= {task_id: place for place, task_id in enumerate(tasks["task_id"])}
    if not places.keys() >= set(ids):
        places = places_by_released_id(tasks["task_id"]) | places
    if unmatched := [row for row, each in enumerate(ids) if places.get(each) is None]:
        row = unmatched[0]
        if ids[row] in places:
            raise QakitError(f"{where(row)}: several tasks have the id {ids[row]!r}. Pass one source's tasks.")
        raise QakitError(
            f"{where(row)}: the id {ids[row]!r} matches no task ({len(unmatched)} of {len(ids)} rows do not). "
            "Pass the tasks that were answered (check split= and n=), or remove those rows."
        )
    return tasks[pl.Series([places[each] for each in ids], dtype=pl.UInt32)]


def with_equal_wording_apart(tasks: pl.DataFrame, ids: pl.Series, draws: Sequence[pl.Series] = ()) -> pl.DataFrame:
    """Make rows that are worded alike different tasks where their `ids` differ. They stay one cluster.

    Ids that differ only from one of the `draws` (runs or samples) to the next merely number the rows.
    """
    keys = pl.DataFrame([tasks["task_id"], *(draw.alias(f"draw_{at}") for at, draw in enumerate(draws))])
    counts = keys.with_columns(id=ids).drop_nulls("id").group_by(keys.columns).agg(pl.n_unique("id"))
    shared = counts.filter(pl.col("id") > 1)["task_id"]
    is_apart = pl.when(pl.col("task_id").is_in(shared.implode()), pl.col("source_id").is_null(), ids.is_not_null())
    checksum = pl.col("task_id").str.strip_prefix(pl.col("env") + ":")
    return tasks.with_columns(
        task_id=is_apart.then(pl.concat_str("env", ids, checksum, separator=":")).otherwise("task_id"),
        source_id=is_apart.then(ids).otherwise("source_id"),
    )


def read_transcript(env: Environment, messages: Sequence[Json], cut_off: bool) -> Json:
    """Return `run_agent`'s columns for a transcript, which may end by calling another harness's answer tool."""
    named = [
        {**each, "tool_calls": [_as_submission(call) for call in each["tool_calls"]]} if each["tool_calls"] else each
        for each in messages
    ]
    return {**outcome(env.answer_format, named, cut_off, also=ANSWER_TOOLS), "messages": messages}


def _as_submission(call: Json) -> Json:
    """The only argument of `final_answer` is the answer, whatever that harness names it."""
    if call["name"] != "final_answer":
        return call
    given = unpacked(call["arguments"])
    if not isinstance(given, dict) or len(given) != 1 or "answer" in given:
        return call
    return {**call, "arguments": json.dumps({"answer": as_text(*given.values())})}


def with_answers(runs: pl.DataFrame, calls_were_run: bool = False) -> pl.DataFrame:
    """Read `thinking` and missing answers from the replies as a live run does, and normalise fixed labels.

    A tool call in a reply's text is a failure of the server, unless `calls_were_run`, as a trainer runs them.
    """
    has_lettered_options = isinstance(runs.schema.get("options"), pl.Struct)
    options = pl.col("options") if has_lettered_options else pl.lit(None)
    said = runs.select("env", "answer", "response", "stop", "error", "reference", options=options)

    def read(distinct: pl.DataFrame) -> pl.DataFrame:
        # In slices, so that few replies are Python objects at a time.
        endings = [_endings(batch, calls_were_run) for batch in distinct.iter_slices()]
        return pl.concat([_READ.to_frame(), *endings], rechunk=True).hstack(distinct.select(thinking=THINKING))

    return runs.with_columns(once_each(said, read))


def _endings(said: pl.DataFrame, calls_were_run: bool) -> pl.DataFrame:
    endings = []
    for name, answer, response, stop, error, reference, lettered in said.iter_rows():
        env = environment(name)
        if answer is None and response and stop in _READABLE_STOPS:
            answer, stop = read_ending(env.answer_format, response, cut_off=stop == "max_tokens")
            if stop == OUT_OF_TURNS.stop and not calls_were_run:
                answer, stop = env.answer_format.read(response), None
        elif answer is not None and env.labels:
            text = str((lettered or {}).get(answer) or answer)
            answer = read_label(text, env.labels) or answer
        if not calls_were_run and stop != "max_tokens" and _is_unrun_call(env, answer or response, reference):
            answer, stop, error = None, "error", error or _UNRUN_CALL
        endings.append((answer, stop, error))
    return pl.DataFrame(endings, _READ, orient="row")


def _is_unrun_call(env: Environment, response: str | None, reference: str | None) -> bool:
    """Where the reference is itself a call, writing one is the task."""
    has_tools = env.search or env.tools or env.answer_format.tool
    names = ("web_search", "fetch_url") if env.search else ()
    if not (has_tools and response and calls_in_text(response, names)):
        return False
    return not calls_in_text(reference or "", names) and not (reference or "").startswith(("{", "[{"))


def with_final_answers(runs: pl.DataFrame) -> pl.DataFrame:
    """Add `final_answer`. A column of that name that says something else is kept as `source_final_answer`."""
    final = once_each(runs.select("answer"), lambda distinct: distinct.select(final_answer=FINAL_ANSWER)).to_series()
    own = runs.get_column("final_answer", default=None)
    if own is not None and own.count() and not own.equals(final):
        runs = keep_own(runs, ["final_answer"])
    return runs.with_columns(final)


def complete_runs(
    runs: pl.DataFrame, name: str | None, default_name: str, calls_were_run: bool = False
) -> pl.DataFrame:
    """Fill in those of `run_agent`'s columns that the source lacks."""
    missing = [pl.lit(None, kind).alias(column) for column, kind in RUN.items() if column not in runs.columns]
    unanswered = pl.col("answer").is_null()
    failed = pl.when(pl.col("error").is_not_null() & unanswered).then(pl.lit("error"))
    runs = runs.with_columns(missing).with_columns(pl.col("stop").fill_null(failed))
    runs = with_answers(runs, calls_were_run)
    runs = runs.with_columns(run=pl.lit(name) if name else pl.coalesce("run", "model", pl.lit(default_name)))
    ended = pl.when(unanswered).then(pl.lit("no_answer")).otherwise(pl.lit("answered"))
    runs = runs.with_columns(
        pl.col("model").fill_null(pl.col("run")),
        pl.col("config").fill_null("{}"),
        pl.col("sample").fill_null(pl.int_range(pl.len()).over("run", "task_id")),
        pl.col("stop").fill_null(ended),
    )
    if runs["messages"].has_nulls():
        exchange = pl.concat_list(openings(runs), message("assistant", pl.col("response")))
        runs = runs.with_columns(pl.col("messages").fill_null(pl.when(pl.col("response").is_not_null()).then(exchange)))
    runs = with_final_answers(runs)
    return runs.select(pl.exclude(*RUN, "final_answer"), *RUN, "final_answer")
