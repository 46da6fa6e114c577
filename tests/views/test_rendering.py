"""Markdown, maths and rows as HTML."""

import json
import re

import lxml.html
import polars as pl
import pytest
import scripted_runs
from hypothesis import given, settings
from hypothesis import strategies as st

from qakit.views.rendering import number, one_line, percent, rich, row_html, table_html

FRAGMENTS = [
    *("<script>alert(1)</script>", "<img src=x onerror=alert(1)>", "</div>", "<!--", '" onclick="x', "&#x3C;b&#x3E;"),
    *("![a](http://a.example/i.png)", "[a](javascript:x)", "[a](data:text/html,x)", '[a](http://a.example "', "]("),
    *(r"\text{<script>}", r"\href{javascript:x}{a}", r"\style{position:fixed}{a}", r'\color{"><b>}', r"\unicode{3C}"),
    *(r"\text{&#x3C;img&#x3E;}", r"\hspace{9999em}", r"\operatorname{<b>}", r"\frac", r"\boxed{", r"\text{"),
    *(
        "$",
        "$$",
        r"\(",
        r"\)",
        r"\[",
        r"\]",
        "{",
        "}",
        "**",
        "`",
        "```",
        "\n",
        "\n\n",
        "# ",
        "1. ",
        "> ",
        "|",
        " ",
        "x",
    ),
    *("http://a.example/", "\ue0000\ue001", "\u202e", "\x00", "\ud800", "<think>", "</think>", "{{ 7 * 7 }}"),
]
hostile = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=12).map("".join)
TAGS = """div span p b a em strong code pre hr ul ol li blockquote table thead tbody tr th td details summary mark math
mrow mi mn mo mtext mfrac msqrt mroot msub msup msubsup mover munder munderover mspace mstyle mpadded mtable mtr mtd"""
ATTRIBUTES = """class href title target rel value open data-kind data-quote data-quotes display stretchy fence accent
largeop movablelimits displaystyle width minsize maxsize linethickness form mathvariant columnalign scriptlevel"""


def parsed(markup):
    return lxml.html.fromstring(str(markup))


def page(row, **options):
    return parsed(row_html(row, **options))


def fields(row, **options):
    return {name.text_content(): body.text_content() for name, body in page(row, **options).find_class("qk-field")}


def hits(markup, kind):
    return [mark.text_content() for mark in markup.xpath(f"//mark[@class='qk-hit'][@data-kind='{kind}']")]


def agent(*turns, **columns):
    """Make a wrong row from pairs of a query and its result."""
    messages = [{"role": "user", "content": "Who?"}]
    for query, result in turns:
        call = {"id": "same", "name": "search", "arguments": json.dumps({"query": query})}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "content": result, "tool_call_id": "same"})
    messages.append({"role": "assistant", "content": "Babbage"})
    return {"question": "Who?", "reference": "Ada Lovelace", "messages": messages, "correct": False} | columns


def assert_inert(markup):
    markup.encode()
    for element in parsed(markup).iter():
        assert element.tag in TAGS.split()
        assert set(element.attrib) <= set(ATTRIBUTES.split())
        assert re.match("https?://", element.get("href", "http://"), re.I)
        assert all(re.fullmatch(r"qk[a-z-]*|\w+_ignore", name) for name in element.classes)
    assert markup.count("<div") == markup.count("</div>")


@settings(max_examples=150, deadline=None, derandomize=True)
@given(hostile, st.sampled_from(["{}", "${}$", r"\[{}\]", r"\boxed{{{}}}"]))
def test_hostile_text_never_becomes_markup(text, around):
    assert_inert(rich(around.format(text)))
    assert_inert(f"<div>{one_line(around.format(text), 40)}</div>")


@settings(max_examples=30, deadline=None, derandomize=True)
@given(hostile, hostile, st.booleans())
def test_no_column_of_a_row_becomes_markup(text, find, raw):
    names = """task_id run domain question reference answer final_answer verdict grader rationale error grade_error stop
    failure_mode cause cause_description cause_detail cause_quote rubric weights prompt"""
    columns = dict.fromkeys(names.split(), text) | {name: [text, "b"] for name in ("options", "aliases", "symptoms")}
    assert_inert(row_html(agent((text, text), **columns), raw=raw, find=find))


@pytest.mark.parametrize(
    "text",
    [
        *("$x^2$", "$5x$", "$ x^2 $", "10$^3$", "the $n$th", r"\(a_1 * b_1\)", r"\boxed{\frac{1}{2}}", "$$a$$"),
        *("\\[\na\n- b\n= c\n\\]", r"$$\begin{aligned}a&=b\\c&=d\end{aligned}$$", "It is $20 an acre ($q$)."),
        *(r"\frac{5}{6}", r"-X^7 + \frac{59X^6}{7} - 3X^5 + C", r"90^\circ", "x^{10}", r"\frac{2x**7}{5}"),
        *(r"It gave '\sqrt[3]{2}', which is wrong.", r"Answer:\left(3, \frac{\pi}{2}\right)", r"2 \cdot 3"),
        r"\begin{pmatrix}1&2\\3&4\end{pmatrix}",
    ],
)
def test_maths_is_typeset(text):
    shown = parsed(rich(text))
    assert len(shown.xpath("//math")) == 1
    assert not re.search(r"[\\&]|\$(?!20)", shown.text_content())


@pytest.mark.parametrize(
    "text",
    [
        *("$5 and $6", "$5-$6", "5$ or 6$", "US$5, US$6", "$1,000/$2,000", "$5, or 6$", "$HOME/$USER", "$$ or $$"),
        *(r"$\frac{1}{2$", r"$\frac{1}$", r"\(x^\)", r"\[ \nosuch{a} \]", r"\boxed{1", r"$\phantom{no}$", r"a \\ \{b"),
        *(
            r"$\newcommand{\a}{\a\a}\a$",
            "2*3*4 and x**2 + y**2",
            "__init__ and ____",
            "&lt;b&gt;",
            "<answer>4</answer>",
        ),
        *("# . #\n* . .", "[1]: not a link", "[a](javascript:x)", ">5", "> " * 30 + "deep"),
        *(r"C:\sum\pi", r"one\ntwo \d+", r"\frac{1}{2", r"\nosuch{a}", "x^10 + 2"),
    ],
)
def test_money_broken_latex_and_symbols_stay_as_typed(text):
    assert parsed(rich(text)).text_content() == text


def test_a_bare_formula_takes_in_no_word_and_joins_no_numbers():
    shown = parsed(rich(r"It's a \frac{1}{2} a day, x^10 + \pi r^2 or \frac{1}{3} 4 times."))
    assert [each.text_content() for each in shown.xpath("//math")] == ["12", "πr2", "13"]
    assert shown.text_content() == "It's a 12 a day, x^10 + πr2 or 13 4 times."


def test_bare_latex_is_typeset_wherever_a_row_shows_it():
    names = ("question", "reference", "answer", "rationale", "response")
    row = dict.fromkeys(names, r"\frac{5}{6}")
    assert len(page(row).xpath("//mfrac")) == len(names)
    assert not page(row, raw=True).xpath("//math")


def test_one_line_ends_in_no_formula():
    line = parsed(one_line("Is\n$\\frac{5}{6} + \\frac{1}{6}$ more than one?", 10))
    assert (len(line.xpath("//mfrac")), line.text_content()) == (2, "Is 56+16…")


def test_markdown_is_rendered_unless_raw():
    reply = "**Bold** `$a$`\n\n1. one\n5. five\n\n| a |\n|---|\n| $|x|$ |\n\n$50%$ of \\boxed{not a trial}"
    shown = page({"response": reply})
    assert shown.xpath("//strong/text() | //code/text()") == ["Bold", "$a$"]
    assert shown.xpath("//li/@value") == ["1", "5"]
    assert [" ".join(each.text_content().split()) for each in shown.xpath("//math")] == ["|x|", "50%", "not a trial"]
    assert fields({"response": reply}, raw=True)["Reply"] == reply


def test_only_web_addresses_become_links():
    reply = 'See (https://a.example/x?y=1&z=2), file:///etc/x, javascript:x and http://b.example/"onmouseover="x.'
    shown = page({"response": reply})
    assert shown.xpath("//a/@href") == ["https://a.example/x?y=1&z=2", "http://b.example/"]
    assert reply in shown.text_content()


def test_whatever_is_cut_short_says_so_and_keeps_a_hit():
    assert "970,003 characters not shown" in fields({"response": "a" * 10**6 + "end"})["Reply"]
    assert hits(page({"response": "a " * 10**5 + "needle" + " a" * 10**5}, find="Needle"), "search") == ["needle"]
    assert "The first 2 of 3 rows" in table_html(pl.DataFrame({"<b>": [1, 2, None]}), limit=2)


def test_numbers_and_names_are_plain():
    table = parsed(table_html(pl.DataFrame({"run_b": ["x"], "gain": [-6.7e-05], "p_value": [1e-9]})))
    assert table.xpath("//th/text()") == ["Second run", "Gain", "p-value"]
    assert table.xpath("//td/text()") == ["x", "0.000", "< 0.001"]
    assert [number(1234), percent(0.256), percent(0.998), percent(None)] == ["1,234", "26%", "99.8%", "–"]
    assert [percent(share, 1) for share in (0, 0.0001, 0.9999, 1)] == ["0.0%", "< 0.1%", "> 99.9%", "100.0%"]


@pytest.mark.parametrize(
    "task",
    [
        {"question": "Where?", "options": ["Oslo", "Rome", "Bern"]},
        {"question": "Where?\n\nA. Oslo\nB. Rome\nC. Bern", "options": ["Oslo", "Rome", "Bern"]},
        {"question": "Where? (A) Oslo (B) Rome (C) Bern"},
    ],
)
def test_options_are_listed_once_with_the_right_and_the_chosen(task):
    row = task | {"reference": "B", "answer": "It is Bern.", "final_answer": "Bern"}
    assert fields(row)["Question"] == "Where?"
    marked = [page(row).find_class(name)[0].text_content().split() for name in ("qk-is-right", "qk-is-chosen")]
    assert marked == [["B", "Rome", "reference"], ["C", "Bern", "chosen"]]


def test_the_parts_of_a_question_are_no_options():
    assert "Options" not in fields({"question": "Find (a) the mass and (b) the speed.", "reference": "2 kg, 3 m/s"})


def test_each_tool_call_is_shown_with_its_own_result():
    steps = page(agent(("a", "first"), ("b", "Error: down"), ("a", "By Ada  Lovelace."), correct=True)).find_class(
        "qk-step"
    )
    assert [step.find_class("qk-folded")[0].text_content() for step in steps] == [
        "first",
        "Error: down",
        "By Ada  Lovelace.",
    ]
    facts = [[tag.text for tag in step.find_class("qk-tag")] for step in steps]
    assert facts == [[], ["error"], ["repeated", "holds the reference"]]
    assert hits(steps[0], "reference") == ["Ada  Lovelace"]


def test_results_without_ids_are_paired_in_order():
    calls = [{"id": name, "name": name, "arguments": "{}"} for name in ("one", "two")]
    results = [{"role": "tool", "content": text} for text in ("first", "second")]
    steps = page({"messages": [{"role": "assistant", "tool_calls": calls}, *results]}).find_class("qk-step")
    assert [step.find_class("qk-folded")[0].text_content() for step in steps] == ["first", "second"]


@pytest.mark.parametrize(
    ("row", "marked"),
    [
        (agent(("a", "Ada Lovelace"), ("b", "Error: down")), 'query="a"'),
        (agent(("a", "nothing"), ("b", "Error: down")), 'query="b"'),
        (agent(("a", "an odd page here"), ("b", "x"), cause_quote="an odd page"), 'query="a"'),
        (agent(("a", "x"), ("b", "x"), stop="max_turns"), "ran out of turns"),
    ],
)
def test_one_failing_step_is_marked(row, marked):
    (failing,) = page(row).find_class("qk-failing")
    assert marked in failing.text_content()
    assert not page(row | {"correct": True}).find_class("qk-failing")


def test_no_step_is_marked_where_no_fact_points_to_one():
    assert not page(agent(("a", "Error: down"), ("b", "nothing"))).find_class("qk-failing")


def test_a_quote_is_one_hit_across_bold_text_and_maths_and_opens_its_fold():
    quote = "so **the sum** is $2 + 2$ in all"
    shown = page({"response": f"<think>{'Hmm. ' * 100}{quote}.</think>4", "cause_quote": quote})
    assert hits(shown, "quote") == ["so "]
    assert (
        "".join(mark.text_content() for mark in shown.xpath("//details[@open]/div//mark")) == "so the sum is 2+2 in all"
    )


def test_long_thinking_is_folded_and_the_reward_is_split():
    row = scripted_runs.pubmedqa("weak", 0.3, samples=2).filter(pl.col("r_thinking") == 1).row(0, named=True)
    assert "thinking1.0000.1500.150" in fields(row)["Reward"]
    (fold,) = page({"response": f"<think>{'Hmm. ' * 100}</think>4"}).xpath("//details[not(@open)]")
    assert "499 characters" in fold.text_content()


def test_a_hidden_verdict_leaves_right_and_wrong_rows_alike():
    row = agent(("a", "Ada Lovelace"), answer="Babbage", options=["Ada Lovelace", "Babbage"])
    wrong = {"verdict": "incorrect", "grader": "judge", "rationale": "No.", "failure_mode": "wrong_choice"}
    wrong |= {"symptoms": ["loop"], "cause": "slip", "cause_quote": "Babbage", "suspect_reference": True}
    wrong |= {"reward": 0.0, "r_a": 0.0, "rubric": "r", "weights": '{"a": 1}', "paid_reward": 0.0}
    assert {"Symptoms", "Cause", "Grader", "Reward", "Paid reward"} <= fields(row | wrong).keys()
    assert row_html(row | wrong, hide_verdict=True) == row_html(row | {"correct": True}, hide_verdict=True)
    assert fields(row | wrong, hide_verdict=True)["Final answer"] == "Babbage"


def cited(quote, index, *messages):
    """Return what a row's page highlights for a tag's quote."""
    tag = {"x": True, "x_rationale": quote, "x_quote": quote, "x_message": index, "x_cost_usd": 0.0, "x_error": None}
    shown = page({"question": messages[0]["content"], "messages": list(messages), **tag})
    return [mark.text_content() for mark in shown.xpath("//mark[not(ancestor::summary)]")]


@pytest.mark.parametrize(
    ("quote", "reply", "marked"),
    [
        ("x = 3 + 2", "First x = 3 - 2, then X = 3 + 2, x = 3 + 25 and x = 3 + 2.", "x = 3 + 2"),
        ("is 2*3", "It is 23, or it is 2*3", "is 2*3"),
        ("- one\n- **two**", "Steps:\n\n- one\n- **two**", "onetwo"),
        ("see [a](http://a.example/b)", "So see [a](http://a.example/b).", "see [a](http://a.example/b)"),
    ],
)
def test_exactly_the_quoted_passage_of_the_quoted_message_is_marked(quote, reply, marked):
    messages = {"role": "user", "content": f"Is it so that {quote}?"}, {"role": "assistant", "content": reply}
    assert "".join(cited(quote, 1, *messages)) == marked


def test_a_causes_quote_stands_beside_it_and_is_marked_where_the_model_wrote_it():
    row = {"question": "Is x = 3 + 2?", "response": "Not x = 3 - 2 but x = 3 + 2.", "cause": "slip"}
    row |= {"cause_quote": "x = 3 + 2", "x": True, "x_quote": "but x = 3 + 2."}
    row |= dict.fromkeys(["x_rationale", "x_cost_usd", "x_error"])
    shown = page(row)
    assert "x = 3 + 2" in fields(row)["Cause"]
    assert [quote.get("data-quote") for quote in shown.find_class("qk-quote")] == ["0", "1"]
    assert [(mark.text, mark.get("data-quotes")) for mark in shown.xpath("//mark")] == [("but x = 3 + 2.", "0 1")]


def test_a_quote_is_marked_in_the_question_a_call_or_a_result():
    call = {"id": "1", "name": "find", "arguments": '{"id":"7"}'}
    messages = [
        {"role": "user", "content": "Where is 7?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "No such id. Where is 7?", "tool_call_id": "1"},
    ]
    for index, quote in enumerate(["Where is 7?", 'find({"id":"7"})', "Where is 7?"]):
        assert cited(quote, index, *messages) == [quote]
