"""What counts as a break. Each function yields one sentence for each difference."""

import math

POSITIONAL = ("positional_only", "positional_or_keyword")


def shown(value, start=0):
    text = repr(value[start:] if start else value)
    return "..." * bool(start) + (text if len(text) <= 200 else text[:200] + "...")


def shared_start(old, new):
    return next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def values(old, new, where, may_add=True):
    """Compare JSON data, floats with a tolerance. Unless `may_add` is False, a dict may gain keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            if key in new:
                yield from values(old[key], new[key], f"{where}.{key}", may_add)
            else:
                yield f"{where}.{key} is gone"
        if not may_add:
            yield from (f"{where}.{key} is new: {shown(new[key])}" for key in new if key not in old)
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            yield f"{where} had {len(old)} items and has {len(new)}: was {shown(old)}, is {shown(new)}"
            return
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from values(before, after, f"{where}[{index}]", may_add)
    elif isinstance(old, float) and isinstance(new, float):
        if not math.isclose(old, new, rel_tol=1e-6, abs_tol=1e-9):
            yield f"{where} was {old} and is {new}"
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        same = shared_start(old, new) if isinstance(old, str) and isinstance(new, str) else 0
        start = max(0, same - 40)
        yield f"{where} was {shown(old, start)} and is {shown(new, start)}"


def requests(old, new, where):
    """Only the encrypted reasoning may be asked for in addition. Azure needs that, and it is in no cache key."""
    sent = []
    for request in new["sent"]:
        body = dict(request["body"])
        if body.get("include") == ["reasoning.encrypted_content"]:
            del body["include"]
        sent.append({**request, "body": body})
    return values(old, {**new, "sent": sent}, where, may_add=False)


def signature(old, new, where):
    """Every call that worked must still work and mean the same, so only optional arguments may be added."""
    if "arguments" not in old or "arguments" not in new:
        yield from values(old, new, where)
        return
    before, after = old["arguments"], new["arguments"]
    for name, was in before.items():
        if was["kind"].startswith("var_"):
            if not any(each["kind"] == was["kind"] for each in after.values()):
                yield f"{where} no longer takes its {was['kind']} arguments, `{name}`"
        elif name not in after:
            yield f"{where} lost its argument `{name}`"
        elif was["kind"] in POSITIONAL and list(after).index(name) != list(before).index(name):
            yield f"{where}: `{name}` moved from position {list(before).index(name)} to {list(after).index(name)}"
        elif after[name]["kind"] not in (was["kind"], "positional_or_keyword"):
            yield f"{where}: `{name}` was {was['kind']} and is {after[name]['kind']}"
        elif "default" in was and after[name].get("default") != was["default"]:
            yield f"{where}: `{name}` defaulted to {was['default']}, now to {after[name].get('default', 'nothing')}"
    for name, now in after.items():
        if name not in before and "default" not in now and not now["kind"].startswith("var_"):
            yield f"{where} has a new required argument `{name}`"


def command(old, new, where):
    """Flags and choices may be added, and a required flag may become optional."""
    for flag, was in old.items():
        if flag not in new:
            yield f"{where} lost {flag}"
            continue
        now = new[flag]
        if now["required"] and not was["required"]:
            yield f"{where}: {flag} has become required"
        if now["choices"] and not (was["choices"] and set(was["choices"]) <= set(now["choices"])):
            yield f"{where}: {flag} took {was['choices'] or 'anything'} and takes only {now['choices']}"
        for fact in ("default", "count", "repeats", "number"):
            became_optional = was["required"] and (fact == "default" or now[fact] in ("?", "*"))
            if not became_optional:
                yield from values(was[fact], now[fact], f"{where}: {flag}'s {fact}")
    yield from (f"{where} has a new required {flag}" for flag in new if flag not in old and new[flag]["required"])


def frame(old, new, where):
    """Columns may be added anywhere, and policies to an audit. Other results are compared as values."""
    if "dtypes" not in old or "dtypes" not in new:
        yield from values(old, new, where)
        return
    yield from values(old["dtypes"], new["dtypes"], f"{where}: dtypes")
    kept = [name for name in old["dtypes"] if name in new["dtypes"]]
    if (order := [name for name in new["dtypes"] if name in kept]) != kept:
        yield f"{where}: the columns were in the order {kept} and are in the order {order}"
    columns = new["columns"]
    if where.startswith("audit_reward") and {"env", "policy"} <= set(columns):
        known = set(zip(old["columns"]["env"], old["columns"]["policy"], strict=True))
        rows = [row for row, key in enumerate(zip(columns["env"], columns["policy"], strict=True)) if key in known]
        columns = {name: [cells[row] for row in rows] for name, cells in columns.items()}
    for name in kept:
        if name in old["columns"]:
            yield from values(old["columns"][name], columns[name], f"{where}: {name}")


RULES = {
    "signatures": signature,
    "commands": command,
    "routes": values,
    "tasks": frame,
    "requests": requests,
    "frames": frame,
}


def differences(name, old, new):
    """List how a new recording breaks the golden file `name`."""
    found = []
    for entry in old:
        found += RULES[name](old[entry], new[entry], entry) if entry in new else [f"{entry} is gone"]
    return found
