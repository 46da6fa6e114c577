"""Which of a task file's columns is which."""

from collections.abc import Mapping

from qakit.envs import Environment
from qakit.loading.task_files.cells import has_reply
from qakit.loading.task_files.option_layouts import find_layout
from qakit.tables.advice import Arguments, FixableError, naming
from qakit.tables.headers import match_columns
from qakit.tables.literals import unpacked
from qakit.tables.nested_rows import lists_in
from qakit.tables.table import Table
from qakit.text import shorten

USUAL_NAMES = {
    "source_id": ("id", "task_id", "question_id", "qid", "uid"),
    "question": ("prompt", "input", "query", "problem"),
    "reference": ("answer", "answers", "references", "target", "gold", "gold_answer", "gold_answers", "ground_truth"),
    "aliases": ("answer_aliases",),
    "domain": ("category", "subject"),
    "cluster": (),
    "split": (),
    "options": (),
    "distractors": (),
}
_CHATS = ("messages", "conversations")
# Tried in order where no usual name is there. Beside one, they are the file's own columns, as MATH-500's `solution` is.
_RARER_NAMES = {
    "question": ("question_stem", "question_text", *_CHATS, "instruction"),
    "reference": (
        *("correct_answer", "final_answer", "expected_answer", "best_answer", "right_answer", "ideal"),
        *("answer_key", "possible_answers", "golden_answers", "reference_answer", "reward_model"),
    ),
}
_BESIDE_OPTIONS = {
    "question": ("ctx", "sentence", "goal", "stem", "inputs"),
    "reference": ("answer_index", "answer_idx", "correct", "correct_option", "correct_choice", "correct_index", "cop"),
}
_LAST_RESORTS = {"with options": ("label", "key", "solution"), "without": ("solution",)}


def usual_names(env: Environment) -> dict[str, tuple[str, ...]]:
    return {name: (*usual, *env.usual_names.get(name, ())) for name, usual in USUAL_NAMES.items()}


def pick_columns(table: Table, env: Environment, columns: Mapping[str, str | None] | None) -> dict[str, str]:
    """Map qakit's names to the table's columns. A name that `columns` maps to None is left out."""
    usual = usual_names(env)
    if env.prompt is not None:
        # The prompt may well read both `question` and `input`, so several candidates are no reason to ask.
        present = [name for name in ("question", *usual["question"]) if table.named([name])]
        usual["question"] = tuple(present[:1])
    picked = table.pick({**usual, "context": (), "image": ()}, columns)
    chosen = columns or {}
    if "context" not in chosen:
        picked.pop("context", None)  # `with_passage` decides whether it is shown
    if env.any_layout and not {"reference", "options"} & set(chosen) and "options" not in picked:
        picked |= _answers_as_options(table, picked)
    if "reference" not in picked or "question" not in picked:
        reads_options = "options" in picked or "options" not in chosen
        found = _by_rarer_names(table, env, picked, reads_options)
        picked |= {ours: theirs for ours, theirs in found.items() if ours not in chosen}
    if "source_id" not in chosen and _repeats_source_id(table, picked):
        del picked["source_id"]
    return picked


def _by_rarer_names(table: Table, env: Environment, picked: Mapping[str, str], reads_options: bool) -> dict[str, str]:
    free = [name for name in table.frame.columns if name not in picked.values()]
    has_options = reads_options and env.any_layout and find_layout(table, picked) is not None
    names = {ours: (*rarer, *(_BESIDE_OPTIONS[ours] if has_options else ())) for ours, rarer in _RARER_NAMES.items()}
    if env.labels and not env.built_in:
        names["reference"] = ("label", *names["reference"])
    names["reference"] += _LAST_RESORTS["with options" if has_options else "without"]
    if table.named(["instruction"]):
        names["reference"] += ("output",)
    matches = {ours: match_columns(free, *names[ours]) for ours in names if ours not in picked}
    found = {ours: columns[0] for ours, columns in matches.items() if columns}
    if "reference" in found and "aliases" not in picked and (others := match_columns(free, "correct_answers")):
        found["aliases"] = others[0]
    if "reference" not in {*picked, *found} and match_columns([found.get("question", "")], *_CHATS):
        first_chat = next(iter(table.values(found["question"])), None)
        if has_reply(first_chat):
            found["reference"] = found["question"]
    return found


def _answers_as_options(table: Table, picked: Mapping[str, str]) -> dict[str, str]:
    """ReClor lists its options under `answers`, beside an index. Read as aliases, every one would be right."""
    answers = picked.get("reference", "")
    if not match_columns([answers], "answers"):
        return {}
    lists = [cell for cell in map(unpacked, table.values(answers)) if cell is not None]
    if not all(isinstance(cell, list) and len(cell) > 1 for cell in lists):
        return {}
    names = (*_BESIDE_OPTIONS["reference"], *_RARER_NAMES["reference"], *_LAST_RESORTS["with options"])
    for key in match_columns(table.frame.columns, *names):
        keys = table.text(key)
        if keys.count() and keys.str.contains(r"^(?:[A-Ja-j]|-1|\d\d?)$").all():
            return {"options": answers, "reference": key}
    return {}


def _repeats_source_id(table: Table, picked: Mapping[str, str]) -> bool:
    """Return whether the id names the text that tasks were made from: HellaSwag's, or one from above nested rows."""
    if picked.get("source_id") in table.inherited and picked.get("question") not in table.inherited:
        return True
    if picked.get("source_id") != "source_id" or "endings" not in table.frame.columns:
        return False
    return bool(table.text("source_id").drop_nulls().is_duplicated().any())


def require_columns(table: Table, picked: Mapping[str, str], needed: list[str]) -> None:
    missing = [name for name in needed if name not in picked]
    if not missing:
        return
    free = [name for name in table.frame.columns if name not in picked.values()]
    first = {name: table.values(name)[0] for name in free} if table.frame.height else {}
    lists = [path for path, _ in lists_in(first)]
    fixes: dict[str, Arguments] = {}
    if "question" in missing and not table.inherited:
        fixes = {f"for a row for each item of `{path}`": {"rows": path} for path in lists}
    free = [name for name in free if name not in table.inherited]
    if len(free) == len(missing) and not fixes:
        if len(free) == 2:  # a question is longer than its answer
            free.sort(key=lambda name: -table.text(name).str.len_chars().sum())
        pairs = dict(zip(missing, free, strict=True))
        fixes = {"if " + " and ".join(f"`{pairs[ours]}` is the {ours}" for ours in pairs): naming(**pairs)}
    or_none = " Map it to None if the tasks have none." if missing == ["reference"] else ""
    lacking = "answer" if "reference" in missing else "question"
    nested = f" rows= makes a row of each item of a list ({shorten(', '.join(lists))})." if lists else ""
    raise FixableError(
        f"{table.name} has no {lacking} column (found: {shorten(', '.join(table.frame.columns))}). "
        f"Name the {' and the '.join(missing)} in columns=.{or_none}{nested}",
        fixes,
        are_guesses=True,
    )
