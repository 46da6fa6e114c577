"""Working a widget without a kernel, by what its user sees."""

import html
import re
import time

import ipywidgets as ui


def visible(widget):
    if widget.layout.display != "none":
        yield widget
        for child in getattr(widget, "children", ()):
            yield from visible(child)


def controls(panel, name):
    return [w for w in visible(panel) if name in (getattr(w, "description", None), getattr(w, "placeholder", None))]


def click(panel, name, which=0):
    button = controls(panel, name)[which]
    assert not button.disabled
    button.click()


def choose(panel, name, option):
    (menu,) = controls(panel, name)
    menu.label = next(label for label, _ in menu.options if re.sub(r" \(.*\)$", "", label) == option)


def enter(panel, name, value):
    controls(panel, name)[0].value = value


def markup(panel):
    return "".join(widget.value for widget in visible(panel) if isinstance(widget, ui.HTML))


def words(page):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.S)).split())


def text(panel):
    return words(markup(panel))


def wait_for(panel, pattern, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := re.search(pattern, text(panel))):
        assert time.monotonic() < deadline, text(panel)
        time.sleep(0.01)
    return found
