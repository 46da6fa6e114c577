"""Working the explorer without a browser, by sending what its script sends."""

import polars as pl

import qakit as qa


def options(explorer, column):
    """Return a filter's choices as they read, such as "correct (4)"."""
    (menu,) = (menu for menu in explorer.menus["filters"] if menu["name"] == column)
    return [text for _, text in menu["options"][1:]]


def choose(explorer, column, *value):
    explorer.act({"kind": "choose", "name": column, "value": list(value)})


def setting(explorer, name, value):
    explorer.act({"kind": "set", "name": name, "value": value})


def search(explorer, text):
    explorer.act({"kind": "search", "value": text})


def go(explorer, place):
    explorer.act({"kind": "move", "serial": explorer.view["serial"], "place": place})


def shown(explorer):
    view = explorer.view
    return view["entries"][view["place"] - view["start"]]


def skip(explorer, after):
    explorer.act({"kind": "seek", "serial": explorer.view["serial"], "after": after})


def label(explorer, value, row=None, **details):
    queue = explorer.view["recorded_queue"]
    explorer.act({"kind": "label", "row": row or shown(explorer), "value": value, "queue": queue, **details})


def scores(explorer):
    """Return the status line as it is once the user has paused."""
    explorer.act({"kind": "score"})
    return explorer.view["status"]


def note(explorer, text, row=None):
    explorer.act({"kind": "note", "row": row or shown(explorer), "value": text})


def label_row(frame, index, value, *, text=None, queue=None):
    """Label one row of a frame in an explorer of its own, as if `queue` had offered it."""
    row = frame.slice(index, 1)
    explorer = qa.explore(row if "question" in row else row.with_columns(question=pl.col("task_id")))
    explorer.act({"kind": "label", "row": shown(explorer), "value": value, "queue": queue})
    if text is not None:
        note(explorer, text)
    explorer.close()
