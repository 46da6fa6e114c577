"""Reading rows in a real browser: formulas, quotes, the marked step, and two runs at half width."""

import pytest

SETUP = r"""
import polars as pl, qakit as qa

def episode(run):
    messages = [{"role": "user", "content": r"What is \frac{1}{2} + \frac{1}{3}, if x = 3 + 2?"}]
    for turn in range(12):
        call = {"id": str(turn), "name": "search", "arguments": '{"query": "page %d"}' % turn}
        said = "So x = 3 + 2." if turn == 11 else "So x = 3 - 2."
        messages.append({"role": "assistant", "content": said, "tool_calls": [call]})
        messages.append({"role": "tool", "content": "A page.", "tool_call_id": str(turn)})
    messages.append({"role": "assistant", "content": r"\frac{2}{5}"})
    row = {"question": messages[0]["content"], "reference": r"\frac{5}{6}", "answer": r"\frac{2}{5}"}
    return qa.grade(qa.load_runs([row | {"messages": messages}], name=run), qa.Rules(), progress=False)

frame = pl.concat(map(episode, "ab")).with_columns(cause=pl.lit("slip"), cause_quote=pl.lit("x = 3 + 2"))
"""


@pytest.mark.slow
def test_formulas_are_typeset_a_quote_is_one_click_away_and_two_runs_fit_half_the_width(jupyter):
    with jupyter.notebook(SETUP, height=900) as lab:
        explorer = lab.run("qa.explore(frame, labels='labels.jsonl')").locator(".qk-ex").first
        main, other = (explorer.locator(f"[data-part={name}] [data-part=body]") for name in ("main", "other"))
        lab.expect(main.locator(".qk-answers mfrac")).to_have_count(2)
        lab.expect(main.locator(".qk-grader mfrac")).to_have_count(1)
        lab.expect(explorer.locator(".qk-ex-entry").first.locator("mfrac")).to_have_count(2)
        lab.expect(main.locator(".qk-failing")).to_have_count(1)
        lab.expect(main.locator(".qk-failing > summary")).to_contain_text("page 11")
        lab.screenshots(explorer, "formulas")

        main.locator(".qk-quote").click()
        lab.expect(main.locator(".qk-hit")).to_have_text(["x = 3 + 2"])
        assert is_shown(main.locator(".qk-hit.qk-current"), main)

        explorer.get_by_label("Beside").select_option(label="b")
        lab.expect(other).to_contain_text("page 0")
        main.evaluate("body => body.scrollTo(0, 0)")
        lab.screenshots(explorer, "beside")
        lab.page.set_viewport_size({"width": 700, "height": 900})
        lab.expect(explorer.get_by_role("listbox")).to_be_hidden()
        assert all(is_shown(card.locator(".qk-step").first, card) for card in (main, other))

        lab.clear()
        unexplained = lab.run("qa.explore(frame.drop('cause', 'cause_quote'))").locator("[data-part=main]")
        lab.expect(unexplained.locator(".qk-step")).to_have_count(12)
        lab.expect(unexplained.locator(".qk-failing")).to_have_count(0)


def is_shown(element, card):
    inner, outer = element.bounding_box(), card.bounding_box()
    return outer["y"] <= inner["y"] <= outer["y"] + outer["height"] - inner["height"]
