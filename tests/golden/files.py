"""The golden files: one entry a line where it fits, and each long repeated value written once."""

import hashlib
import json
from collections import Counter
from pathlib import Path

FOLDER = Path(__file__).parent
WIDTH = 160
WORTH_SHARING = 70  # characters


def text_of(value):
    return json.dumps(value, ensure_ascii=False)


def children(value):
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else []


def mapped(function, value):
    if isinstance(value, dict):
        return {key: function(each) for key, each in value.items()}
    return [function(each) for each in value] if isinstance(value, list) else value


def laid_out(value, indent=""):
    text = text_of(value)
    if len(text) <= WIDTH or not any(children(each) for each in children(value)):
        return text
    inner = indent + " "
    if isinstance(value, dict):
        lines = [f"{inner}{text_of(key)}: {laid_out(each, inner)}" for key, each in value.items()]
    else:
        lines = [inner + laid_out(each, inner) for each in value]
    return f"{text[0]}\n" + ",\n".join(lines) + f"\n{indent}{text[-1]}"


def write(name, entries):
    counts, shared = Counter(), {}

    def count(value):
        text = text_of(value)
        counts[text] += 1
        if counts[text] == 1:
            mapped(count, value)

    def share(value):
        text = text_of(value)
        if len(text) < WORTH_SHARING or counts[text] == 1:
            return mapped(share, value)
        mark = "@" + hashlib.sha256(text.encode()).hexdigest()[:8]
        shared[mark] = mapped(share, value)
        return mark

    count(entries)
    content = {"entries": mapped(share, entries), "shared": shared}
    (FOLDER / f"{name}.json").write_text(laid_out(content) + "\n", "utf-8")


def read(name):
    content = json.loads((FOLDER / f"{name}.json").read_text("utf-8"))

    def expand(value):
        return mapped(expand, content["shared"].get(value, value) if isinstance(value, str) else value)

    return expand(content["entries"])
