"""What counts as a break. Each function yields one sentence for each difference."""

POSITIONAL = ("positional_only", "positional_or_keyword")


def shown(value, start=0):
    text = repr(value[start:] if start else value)
    return "..." * bool(start) + (text if len(text) <= 200 else text[:200] + "...")


def shared_start(old, new):
    return next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def values(old, new, where):
    """JSON data must be equal."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            if key in new:
                yield from values(old[key], new[key], f"{where}.{key}")
            else:
                yield f"{where}.{key} is gone"
        yield from (f"{where}.{key} is new: {shown(new[key])}" for key in new if key not in old)
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            yield f"{where} had {len(old)} items and has {len(new)}: was {shown(old)}, is {shown(new)}"
            return
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from values(before, after, f"{where}[{index}]")
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        same = shared_start(old, new) if isinstance(old, str) and isinstance(new, str) else 0
        start = max(0, same - 40)
        yield f"{where} was {shown(old, start)} and is {shown(new, start)}"


def signature(before, after, where):
    """Every call that worked must still work and mean the same, so only optional arguments may be added."""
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


RULES = {"signatures": signature, "commands": command, "ids": values, "requests": values}


def differences(name, old, new):
    """List how a new recording breaks the golden file `name`."""
    found = []
    for entry in old:
        found += RULES[name](old[entry], new[entry], entry) if entry in new else [f"{entry} is gone"]
    return found
