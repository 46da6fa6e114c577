"""Topics: groups of questions that share their words."""

import polars as pl

from qakit.errors import check_count
from qakit.failures.patterns import read_texts
from qakit.schema import TOPICS, make_room, require_frame
from qakit.scores.intervals import By, key_columns


def with_topics(
    frame: pl.DataFrame, text: str = "question", *, within: By = "domain", size: int = 90, seed: int = 0
) -> pl.DataFrame:
    """Cluster the questions of each domain into topics of about `size` tasks, with no model.

    Reads `task_id` and the columns named by `text` and `within`, and never a verdict. Adds `topic`, a name made of the
    topic's three most telling words, and `topic_words`, which has up to ten. Both are null where the text is blank.
    A name ends in "(mixed)" if under a third of the topic's texts hold one of its words. A domain that is too small
    to split is one topic, under its own name.

    Topics depend on the set of tasks and on `seed`, but not on the order of the rows or on how many runs answered
    a task.

    >>> qa.summarize(qa.with_topics(graded), by=["domain", "topic"]).sort("versus_rest_p", nulls_last=True)
    """
    from qakit.failures.topic_clusters import NAME_WORDS, find_topics

    require_frame(frame, "with_topics")
    check_count("size=", size)
    check_count("seed=", seed, least=0)
    lacks_default = isinstance(within, str) and within == "domain" and within not in frame.columns
    keys = key_columns(frame, None if lacks_default else within, "with_topics", argument="within")
    rows = frame.with_columns(read_texts(frame, text, "with_topics").alias("_text")).select(
        group=pl.struct(keys).rank("dense") if keys else pl.repeat(0, pl.len()),
        text="_text",
        task="task_id" if "task_id" in frame.columns else "_text",
    )
    has_text = pl.col("text").str.contains(r"\S")
    distinct = rows.with_row_index("row").filter(has_text).unique(["group", "task", "text"])

    found = [pl.DataFrame(schema={"group": rows["group"].dtype, "text": pl.String, **TOPICS.columns})]
    taken: set[frozenset[str]] = set()
    for group in distinct.sort("group").partition_by("group"):
        texts = group.select("group", "text").unique().sort("text")
        label = " · ".join(_key_name(key, frame[key][group["row"][0]]) for key in keys) or "all"
        numbers, topics = find_topics(texts["text"], size * texts.height / group["task"].n_unique(), seed)
        unnamed = label if len(topics) == 1 else f"other ({label})"
        names = pl.Series(
            _new_name(words or [unnamed], NAME_WORDS, taken) + (" (mixed)" if is_mixed else "")
            for words, is_mixed in topics
        )
        listed = pl.Series(", ".join(topic.words) for topic in topics)
        found.append(texts.with_columns(topic=names.gather(numbers), topic_words=listed.gather(numbers)))
    added = rows.join(pl.concat(found), on=["group", "text"], how="left", maintain_order="left")
    return make_room(frame, TOPICS).with_columns(added.select(*TOPICS.columns))


def _key_name(key: str, value: object) -> str:
    return f"(no {key})" if value is None else str(value)


def _new_name(words: list[str], length: int, taken: set[frozenset[str]]) -> str:
    """Return a name that no other topic has, in any order of its words, and add it to `taken`."""
    parts = words[:length]
    while frozenset(parts) in taken and len(parts) < len(words):
        parts = words[: len(parts) + 1]
    number = 1
    while frozenset(parts) in taken:
        number += 1
        parts = [*words[:length], f"part {number}"]
    taken.add(frozenset(parts))
    return ", ".join(parts)
