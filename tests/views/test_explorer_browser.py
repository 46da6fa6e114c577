"""The explorer in a real browser, JupyterLab and kernel."""

import contextlib
import json
import random

import pytest

HOSTILE = '<script>window.hacked = 1</script><img src=x onerror="window.hacked = 1"> ![a](x) [b](javascript:alert(1))'
SETUP = """
import json, ipywidgets, polars as pl, qakit as qa

rows = [{"question": f"Who is number {n}?", "reference": "Ada", "answer": ["Ada", "Alan"][n % 2]} for n in range(200)]
frame = qa.grade(qa.load_runs(rows, name="run"), lambda row: row["answer"] == "Ada", progress=False)

def elsewhere(file, at, value):
    other = qa.explore(frame, labels=file)
    other.act({"kind": "label", "row": other.view["entries"][at], "value": value})

def saved(file):
    labelled = qa.with_labels(frame, file).with_row_index().drop_nulls("label_note")
    print(json.dumps(labelled["index", "label", "label_note"].rows()))

def votes(file):
    voted = qa.with_labels(frame, file).with_row_index().filter(pl.col("label_votes").list.len() > 0)
    rows = voted["index", "label", "label_votes"].rows()
    print(json.dumps([[at, label, {it["annotator"]: it["label"] for it in cast}] for at, label, cast in rows]))
"""
# What a person would see at each key: the number in the question on screen, "end", or nothing.
WITNESS = """root => {
    window.seen = [];
    const look = () => {
        const text = root.querySelector("[data-part=main]").innerText;
        const number = text.match(/Who is number (\\d+)/);
        seen.push(number ? Number(number[1]) : text.includes("This is the end") ? "end" : null);
    };
    root.addEventListener("keydown", look, true);
}"""


@pytest.fixture(scope="module")
def lab(jupyter):
    with jupyter.notebook(SETUP) as opened:
        yield opened


@pytest.fixture(autouse=True)
def no_cells(lab):
    lab.clear()


def opened(lab, code):
    explorer = lab.run(code).locator(".qk-ex").first
    body(explorer).click(position={"x": 3, "y": 3})
    return explorer


def body(explorer):
    return explorer.locator("[data-part=body]").first


def saved(lab, explorer, file):
    lab.expect(explorer.get_by_role("status")).to_have_text("Saved")
    return json.loads(lab.python(f"saved({file!r})"))


def press(lab, explorer, keys):
    """Press each key once a row is on screen, as a person would."""
    for key in keys:
        lab.expect(body(explorer).locator(".qk-row")).to_be_visible()
        lab.page.keyboard.type(key)


def test_keys_label_step_and_undo_and_never_reach_jupyter(lab):
    explorer = opened(lab, "explorer = qa.explore(frame, labels='keys.jsonl')\nexplorer")
    keys = lab.page.keyboard
    for key, number in [("r", 1), ("w", 2), ("j", 3), ("w", 4), ("u", 3), ("k", 2), ("ArrowLeft", 1), ("s", 2)]:
        keys.press(key)
        lab.expect(body(explorer)).to_contain_text(f"number {number}?")
    keys.type("nraw words\n")
    keys.type("ddxmab")
    assert saved(lab, explorer, "keys.jsonl") == [[0, True, ""], [1, False, ""], [2, None, "raw words"]]
    lab.expect(explorer).to_contain_text("Agreement with the verdict 100%")
    assert lab.python("print(explorer.row['question'])") == "Who is number 2?"

    explorer.get_by_label("Verdict", exact=True).select_option(label="incorrect (100)")
    lab.expect(body(explorer)).to_contain_text("incorrect")
    keys.press("v")
    lab.expect(body(explorer)).not_to_contain_text("incorrect")
    explorer.get_by_role("option").filter(has_text="number 9?").click()
    lab.expect(body(explorer)).to_contain_text("number 9?")
    keys.type("r/number 151\n")
    lab.expect(explorer.locator(".qk-hit.qk-current")).to_have_text("number 151")
    assert saved(lab, explorer, "keys.jsonl")[-1] == [9, True, ""]
    assert (lab.page.locator(".jp-Cell").count(), lab.page.locator(".jp-CodeCell").count()) == (2, 2)
    keys.press("Escape")
    keys.press("b")
    lab.expect(lab.page.locator(".jp-Cell")).to_have_count(3)


def test_work_done_while_the_kernel_is_busy_lands_on_the_rows_shown(lab):
    explorer = opened(lab, "qa.explore(frame, labels='busy.jsonl')")
    with lab.busy():
        lab.page.keyboard.type("nzero\nrnone\njw")
        lab.expect(body(explorer)).to_contain_text("number 3?")
        lab.expect(explorer.get_by_role("status")).to_have_text("The kernel is busy or gone: 4 changes not saved yet")
        explorer.get_by_label("Go to row").fill("190")
        lab.page.keyboard.type("\nrrunun")  # that row is not here yet, so it takes no label, undo or note
        lab.expect(body(explorer)).to_contain_text("Waiting for the kernel")
    lab.expect(body(explorer)).to_contain_text("number 189?")
    lab.page.keyboard.type("sure, wrong")
    lab.expect(explorer.get_by_text("what you type is not kept")).to_be_visible()
    lab.page.keyboard.press("Enter")
    with lab.busy():
        explorer.get_by_label("Verdict", exact=True).select_option(label="correct (100)")
        lab.page.keyboard.type("nbefore")
    lab.page.wait_for_timeout(500)
    lab.page.keyboard.type(" and after\n")
    lab.expect(body(explorer)).to_contain_text("number 0?")
    expected = [[0, True, "zero"], [1, None, "one"], [2, False, ""], [189, None, "before and after"]]
    assert saved(lab, explorer, "busy.jsonl") == expected


def test_two_explorers_in_a_box_share_a_file(lab):
    output = lab.run("ipywidgets.HBox([qa.explore(frame, labels='two.jsonl') for _ in 'ab'])")
    first, second = output.locator(".qk-ex").nth(0), output.locator(".qk-ex").nth(1)
    first.get_by_label("Note").first.fill("from the first")
    second.get_by_role("button", name="Wrong").click()
    lab.expect(first.get_by_role("status")).to_have_text("Saved")
    assert saved(lab, second, "two.jsonl") == [[0, False, "from the first"]]
    lab.page.keyboard.press("k")
    lab.expect(second.get_by_label("Note").first).to_have_value("from the first")


def test_two_people_in_two_browsers_and_kernels_label_one_file_at_once(jupyter, lab):
    code = "qa.explore(frame, labels='team.jsonl', annotator={!r})"
    keys = {"ada": "rw" * 10, "李 'Bo'": "rwww" * 5}
    with jupyter.colleague(lab) as other:
        assert lab.python("import os; print(os.getpid())") != other.python("import os; print(os.getpid())")
        first, second = (opened(each, code.format(name)) for each, name in zip((lab, other), keys, strict=True))
        for at, (mine, theirs) in enumerate(zip(*keys.values(), strict=True)):
            # What a busy kernel was sent lands all at once, among the other's labels.
            with other.busy() if at == 1 else contextlib.nullcontext():
                press(lab, first, ["nfrom ada\n"] * (at == 2) + [mine])
                press(other, second, ["nfrom Bo\n"] * (at == 2) + [theirs])
        press(lab, first, "u")
        for each, explorer in ((lab, first), (other, second)):
            each.expect(explorer.get_by_role("status")).to_have_text("Saved")
        expected = []
        for at in range(20):
            cast = {name: pressed[at] == "r" for name, pressed in keys.items() if (name, at) != ("ada", 19)}
            expected.append([at, None if len(set(cast.values())) > 1 else cast["李 'Bo'"], cast])
        for each in (lab, other):
            assert json.loads(each.python("votes('team.jsonl')")) == expected

        lab.expect(first.locator("[data-part=about]").first).to_have_text("")  # her label here was undone
        for each, explorer, note, vote in [
            (lab, first, "from ada", "李 'Bo': wrong. from Bo"),
            (other, second, "from Bo", "ada: right. from ada"),
        ]:
            explorer.get_by_label("Queue").select_option(label="disagreement")
            each.expect(explorer).to_contain_text("of 5 rows")
            each.expect(explorer.locator("[data-part=about]").first).to_have_text(vote)
            each.expect(explorer.get_by_label("Note").first).to_have_value(note)
            each.expect(explorer).to_contain_text("between people 0.49")  # (14/19 - 176/361) / (1 - 176/361)
        lab.screenshots(first, "explorer-team")


def test_three_peoples_files_give_the_majority_in_either_order(lab):
    for name, keys in {"ann": "rw", "bo": "rr", "cy": "ww"}.items():
        explorer = opened(lab, f"qa.explore(frame, labels='{name}.jsonl', annotator='{name}')")
        press(lab, explorer, keys)
        lab.expect(explorer.get_by_role("status")).to_have_text("Saved")
        lab.clear()
    for names in (["ann", "bo", "cy"], ["cy", "bo", "ann"]):
        joined = b"".join((lab.folder / f"{name}.jsonl").read_bytes() for name in names)
        (lab.folder / "joined.jsonl").write_bytes(joined)
        explorer = opened(lab, "qa.explore(frame, labels='joined.jsonl', annotator='di', queue='disagreement')")
        lab.expect(explorer.locator("[data-part=about]").first).to_have_text("ann: right. bo: right. cy: wrong.")
        assert [row[:2] for row in json.loads(lab.python("votes('joined.jsonl')"))] == [[0, True], [1, False]]
        lab.clear()


@pytest.mark.parametrize(("seed", "queue"), [(1, None), (2, "random")])
def test_after_random_keys_the_file_holds_what_was_done_on_rows_that_were_on_screen(lab, seed, queue):
    file = f"random-{seed}.jsonl"
    explorer = opened(lab, f"qa.explore(frame, labels={file!r}, queue={queue!r})")
    explorer.evaluate(WITNESS)
    draw, done = random.Random(seed), []
    for is_busy in [False, True] * 4:
        lab.expect(explorer.get_by_text("Waiting for the kernel").first).to_be_hidden()
        with lab.busy() if is_busy else contextlib.nullcontext():
            for turn in range(25):
                if turn == 18:  # to a row that the browser may not have
                    explorer.get_by_label("Go to row").fill(str(draw.randint(1, 200)))
                    done.append("\n")
                else:
                    key = draw.choice("rrrwwwccuujkkksnnvt")
                    done.append(f"n{''.join(draw.choices('rwucsn', k=3))}\n" if key == "n" else key)
                lab.page.keyboard.type(done[-1])

    screens = iter(lab.page.evaluate("seen"))
    labels, notes, history, unseen = {}, {}, [], 0
    for keys in done:
        row, *later = (next(screens) for _ in keys)
        if keys == "u" and row is not None and history:
            labels.update([history.pop()])
        elif row in (None, "end"):
            unseen += 1
        elif keys in ("r", "w") or (keys == "c" and labels.get(row) is not None):
            history.append((row, labels.get(row)))
            labels[row] = {"r": True, "w": False, "c": None}[keys]
        elif keys[0] == "n":
            assert set(later) == {row}
            notes[row] = notes.get(row, "") + keys[1:-1]
    expected = [[row, labels.get(row), notes.get(row, "")] for row in sorted({*labels, *notes})]
    expected = [row for row in expected if row[1:] != [None, ""]]
    assert unseen and notes and len(expected) >= 10
    assert [row for row in saved(lab, explorer, file) if row[1:] != [None, ""]] == expected


def test_a_new_file_that_is_named_as_a_table_is_refused(lab):
    lab.expect(lab.run("qa.explore(frame, labels='mine.csv')")).to_contain_text(".jsonl")
    lab.expect(lab.page.locator(".qk-ex")).to_have_count(0)
    assert not (lab.folder / "mine.csv").exists()


def test_a_label_that_cannot_be_saved_says_so_and_can_be_saved_again(lab):
    (lab.folder / "blocked").write_text("a file where the folder should be")
    explorer = opened(lab, "qa.explore(frame, labels='blocked/labels.jsonl')")
    lab.page.keyboard.press("r")
    lab.expect(explorer.get_by_role("alert")).to_contain_text("The label was not saved")
    lab.expect(explorer.get_by_role("status")).to_have_text("1 change not saved")
    (lab.folder / "blocked").unlink()
    explorer.get_by_role("button", name="Save again").click()
    assert saved(lab, explorer, "blocked/labels.jsonl") == [[0, True, ""]]


def test_what_the_browser_holds_never_wins_over_a_newer_label(lab):
    (lab.folder / "late").write_text("a file where the folder should be")
    explorer = opened(lab, "qa.explore(frame, labels='late/labels.jsonl')")
    lab.page.keyboard.type("rr")
    lab.expect(explorer.get_by_role("status")).to_have_text("2 changes not saved")
    (lab.folder / "late").unlink()
    lab.python("elsewhere('late/labels.jsonl', 0, False)")
    lab.clear()
    explorer = opened(lab, "qa.explore(frame, labels='late/labels.jsonl')")
    lab.expect(body(explorer)).to_contain_text("number 2?")
    lab.page.keyboard.press("r")
    assert saved(lab, explorer, "late/labels.jsonl") == [[0, False, ""], [1, True, ""], [2, True, ""]]
    lab.python("elsewhere('late/labels.jsonl', 2, False)")
    lab.page.keyboard.press("u")
    assert saved(lab, explorer, "late/labels.jsonl")[2] == [2, False, ""]


def test_a_row_stays_in_place_as_scores_come_and_takes_no_key_while_out_of_sight(lab):
    explorer = opened(lab, "qa.explore(frame, labels='sight.jsonl')")
    size, top = lab.page.viewport_size, body(explorer).bounding_box()["y"]
    press(lab, explorer, "rw")
    lab.expect(explorer).to_contain_text("Corrected score")
    assert body(explorer).bounding_box()["y"] == top
    lab.page.set_viewport_size(size | {"height": int(top)})
    try:
        lab.expect(body(explorer)).not_to_be_in_viewport()
        lab.page.keyboard.press("w")
        lab.expect(body(explorer)).to_be_in_viewport()
        lab.page.keyboard.press("r")
        assert saved(lab, explorer, "sight.jsonl") == [[0, True, ""], [1, False, ""], [2, True, ""]]
    finally:
        lab.page.set_viewport_size(size)


def test_a_menu_gets_what_is_typed_in_it(lab):
    explorer = opened(lab, "qa.explore(frame, labels='menu.jsonl')")
    explorer.get_by_label("Verdict", exact=True).focus()
    lab.page.keyboard.type("incorrect", delay=60)
    lab.expect(body(explorer)).to_contain_text("number 1?")
    lab.page.keyboard.type("\nw")
    assert saved(lab, explorer, "menu.jsonl") == [[1, False, ""]]


def test_a_blind_queue_on_labelled_data_ends_and_offers_the_skipped(lab):
    lab.python("given = frame.head(4).with_columns(label=True)")
    explorer = opened(lab, "explorer = qa.explore(given, labels='end.jsonl', queue='informative')\nexplorer")
    lab.expect(explorer).to_contain_text("came with the data")
    lab.page.keyboard.press("v")
    lab.expect(explorer).not_to_contain_text("came with the data")
    lab.expect(explorer.locator("[data-value][aria-pressed=true]")).to_have_count(0)
    press(lab, explorer, "wkcussrr")  # label, clear and undo; skip one; label two
    lab.page.keyboard.press("w")  # one key too many
    lab.expect(explorer).to_contain_text("This is the end of the queue. You skipped 1 row.")
    lab.expect(explorer).to_contain_text("4 rows, 3 labelled by you")
    lab.screenshots(explorer, "explorer-end")
    lab.page.keyboard.press("s")
    lab.expect(explorer.locator(".qk-row")).to_be_visible()
    lab.page.keyboard.type("rw")
    lab.expect(explorer).to_contain_text("You have labelled every row.")
    labels = lab.python("print(explorer.selection['label', 'label_queue'].rows())")
    assert labels == str([(value, "informative") for value in (False, True, True, True)])


def test_number_keys_label_a_column_and_a_disagreement_shows_every_vote(lab):
    lab.python("tagged = frame.head(4).with_columns(logic=pl.Series(['sound', 'flawed'] * 2))")
    code = "qa.explore(tagged, labels='logic.jsonl', column='logic', annotator={!r}, queue={!r})"
    for name, keys in [(HOSTILE, f"2n{HOSTILE}\n1ocircular\noCircular\n"), ("bob", "2r2")]:
        explorer = opened(lab, code.format(name, None))
        lab.expect(explorer.locator("[data-part=about]").first).to_have_text("")
        lab.page.keyboard.type(keys)
        lab.expect(explorer.get_by_role("status")).to_have_text("Saved")
        lab.clear()
    explorer = opened(lab, code.format("bob", "disagreement"))
    lab.expect(explorer).to_contain_text(f"{HOSTILE}: flawed. {HOSTILE}")
    lab.screenshots(explorer, "explorer-disagreement")
    explorer.get_by_role("button", name="flawed").click()
    lab.expect(explorer).to_contain_text("This is the end")
    lab.expect(explorer.get_by_role("status")).to_have_text("Saved")
    labels = lab.python("print(*qa.with_labels(tagged, 'logic.jsonl')['logic_label'])")
    assert labels == "sound flawed circular circular"


def test_any_digit_labels_a_scale_and_only_the_transcript_on_screen(lab):
    lab.python("twice = pl.concat([frame.head(1).with_columns(sample=n, tries=2 + n) for n in range(3)])")
    explorer = opened(lab, "qa.explore(twice, labels='scale.jsonl', column='tries')")
    with lab.busy():
        lab.page.keyboard.type("27o12\n")
        lab.expect(explorer.locator(".qk-ex-entry > :last-child")).to_have_text(["2", "7", "12"])
    lab.expect(explorer).to_contain_text("Agreement with tries 33%")
    lab.screenshots(explorer, "explorer-scale")
    assert lab.python("print(*qa.with_labels(twice, 'scale.jsonl')['tries_label'])") == "2 7 12"


def test_hostile_text_stays_text(lab):
    lab.python(f"""
names = ["question", "reference", "answer", "response", "run", "domain", "rationale", {HOSTILE!r}]
hostile = frame.head(2).with_columns(**dict.fromkeys(names, pl.lit({HOSTILE!r})))
""")
    explorer = opened(lab, "qa.explore(hostile, labels='hostile.jsonl')")
    explorer.get_by_label("Add a filter").select_option(json.dumps(HOSTILE))
    explorer.get_by_label("Note").first.fill(HOSTILE)
    lab.page.keyboard.type("\nwt/<script>\n")
    lab.expect(explorer.locator(".qk-hit").first).to_have_text("<script>")
    lab.expect(body(explorer)).to_contain_text(HOSTILE)
    lab.expect(explorer.get_by_label("Note").first).to_have_value(HOSTILE)
    lab.expect(lab.page.locator(".jp-OutputArea").locator("script, img, a[href^=javascript]")).to_have_count(0)
    assert lab.page.evaluate("window.hacked") is None


def test_a_restart_loses_nothing_not_even_what_the_kernel_never_got(lab):
    explorer = opened(lab, "qa.explore(frame, labels='restart.jsonl')")
    lab.page.keyboard.press("r")
    assert saved(lab, explorer, "restart.jsonl") == [[0, True, ""]]
    with lab.busy():
        lab.page.keyboard.type("wnhalf a sen")
        lab.expect(explorer.get_by_role("status")).to_contain_text("2 changes not saved yet")
        lab.restart()
    explorer = opened(lab, "qa.explore(frame[[1, 0, 3, 2]], labels='restart.jsonl')")
    assert saved(lab, explorer, "restart.jsonl") == [[0, True, ""], [1, False, ""], [2, None, "half a sen"]]
    lab.expect(body(explorer)).to_contain_text("number 3?")


def test_a_saved_notebook_shows_the_row_without_its_kernel(lab):
    opened(lab, "qa.explore(frame, labels='static.jsonl')")
    lab.reopen_without_kernel()
    lab.expect(lab.page.locator(".qk-static").get_by_text("Who is number 0?")).to_be_visible()
    lab.expect(lab.page.get_by_text("model not found")).to_be_hidden()
