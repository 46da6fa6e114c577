import random

import matplotlib.pyplot as plt
import polars as pl
import pytest

import qakit as qa

ENGLISH = {
    "plants": ["leaf", "root", "pollen", "seed", "stem", "petal"],
    "stars": ["orbit", "comet", "galaxy", "planet", "nebula", "quasar"],
    "money": ["loan", "bond", "interest", "credit", "price", "wage"],
}
CHINESE = {
    "plants": ["光合作用", "叶绿体", "花粉", "种子", "根系", "蒸腾"],
    "stars": ["轨道", "彗星", "银河系", "黑洞", "望远镜", "太阳"],
    "money": ["贷款", "债券", "通货膨胀", "利率", "价格", "工资"],
}


def quiz(subjects=ENGLISH, form="How does the {} affect the {}, the {} and the {}?", each=60):
    rng = random.Random(0)
    rows = [(name, form.format(*rng.sample(words, 4))) for name, words in subjects.items() for _ in range(each)]
    frame = pl.DataFrame(rows, ["subject", "question"], orient="row")
    number = pl.int_range(pl.len())
    return frame.with_columns(task_id=number.cast(pl.String), domain=pl.lit("science"), run=pl.lit("a"), sample=0)


def assert_follows_subjects(frame, subjects=ENGLISH):
    pairs = frame.select("subject", "topic").unique().rows()
    assert len(pairs) == frame["topic"].n_unique() == len(subjects)
    for subject, topic in pairs:
        assert len(topic.split(", ")) == 3 and set(topic.split(", ")) <= set(subjects[subject])


@pytest.mark.parametrize("seed", range(3))
def test_topics_follow_the_subjects_and_are_named_by_their_words(seed):
    found = qa.with_topics(quiz(), size=60, seed=seed)
    assert found.drop("topic", "topic_words").equals(quiz())
    assert_follows_subjects(found)


def test_chinese_topics_are_named_by_whole_words():
    found = qa.with_topics(quiz(CHINESE, "下列关于{}的{}和{}与{}的说法，哪一项正确？"), size=60)
    assert_follows_subjects(found, CHINESE)


def test_options_and_instructions_make_no_topic():
    extras = ["\nA. crimson paint\nB. scarlet varnish\nC. ruby lacquer ", " (a) violin sonata (b) cello concerto "]
    openings = ["Think carefully, then write a boxed letter. ", "Kindly respond briefly, citing trusted sources: ", ""]
    number = pl.int_range(pl.len())
    opening, extra = (pl.lit(pl.Series(each)).gather(number % len(each)) for each in (openings, extras))
    dressed = quiz().with_columns(question=opening + pl.col("question") + extra + pl.col("task_id"))
    assert_follows_subjects(qa.with_topics(dressed, size=60))


def test_a_task_keeps_its_topic_whatever_the_order_the_runs_and_the_verdicts():
    alone = qa.with_topics(quiz(), size=20)
    runs = pl.concat([quiz().with_columns(correct=True), quiz().head(70).with_columns(run=pl.lit("b"), correct=False)])
    together = qa.with_topics(runs.reverse(), size=20)
    assert set(together.select("task_id", "topic").rows()) == set(alone.select("task_id", "topic").rows())
    assert 6 <= alone["topic"].n_unique() <= 12


def test_a_small_domain_stays_whole_and_no_two_domains_share_a_name():
    parts = {"one": quiz(), "two": quiz(), "law": quiz(each=20), None: quiz(each=2)}
    frame = pl.concat(part.with_columns(domain=pl.lit(name, pl.String)) for name, part in parts.items())
    frame = frame.drop("task_id").with_row_index("task_id")
    found = qa.with_topics(frame, size=60).select("domain", "topic").unique()
    assert found.height == found["topic"].n_unique() == 8
    assert {("law", "law"), (None, "(no domain)")} < set(found.rows())
    assert qa.with_topics(frame, within=None, size=140)["topic"].n_unique() == 3


@pytest.mark.parametrize(
    ("texts", "topics"),
    [
        ([], []),
        ([None, "", " \n"], [None] * 3),
        (["What is a comet?"] * 9, ["all"] * 9),
        ([f"What is {n} + 1?" for n in range(9)], ["all"] * 9),
        ([f"Simplify fraction {n}/7" for n in range(9)], ["all"] * 9),
    ],
)
def test_texts_with_nothing_to_tell_them_apart(texts, topics):
    frame = pl.DataFrame({"question": pl.Series(texts, dtype=pl.String)}).with_row_index("task_id")
    assert qa.with_topics(frame, size=2)["topic"].to_list() == topics


def test_a_text_that_shares_no_word_is_not_forced_into_a_topic():
    frame = pl.concat([quiz(), quiz().head(1).with_columns(question=pl.lit("2 + 2?"), task_id=pl.lit("sum"))])
    assert qa.with_topics(frame, size=60)["topic"][-1] == "other (science)"


def test_a_name_that_fits_few_of_its_questions_says_so():
    rng = random.Random(0)
    words = ["".join(rng.choices("bcdfghklmnpr", k=7)) for _ in range(600)]
    found = qa.with_topics(quiz({"stars": ENGLISH["stars"], "scraps": words}, each=130), size=130)
    is_mixed = found.group_by("subject").agg(pl.col("topic").str.ends_with("(mixed)").mean())
    assert dict(is_mixed.rows())["stars"] == 0 and dict(is_mixed.rows())["scraps"] > 0.5


def test_a_users_topic_is_kept_and_an_earlier_result_is_replaced():
    once = qa.with_topics(quiz().with_columns(topic="subject"), size=60)
    twice = qa.with_topics(once, size=500)
    assert twice.columns == once.columns
    assert twice["source_topic"].to_list() == twice["subject"].to_list()
    assert set(twice["topic"]) == {"science"}


@pytest.mark.parametrize("options", [{"text": "sample"}, {"text": "x"}, {"within": "x"}, {"size": 0}, {"seed": None}])
def test_bad_arguments_are_refused(options):
    with pytest.raises(qa.QakitError):
        qa.with_topics(quiz(), **options)


def test_the_figure_puts_the_weak_topic_first_and_hollows_what_may_be_noise():
    half = pl.int_range(pl.len()) % 2 == 0
    weak = quiz().with_columns(correct=(pl.col("subject") != "stars") | (pl.int_range(pl.len()) % 10 == 0))
    graded = qa.with_topics(pl.concat([weak, quiz().with_columns(run=pl.lit("b"), correct=half)]), size=60)
    table = qa.summarize(graded, by=["domain", "topic"])
    for source in (graded, table):
        ax = qa.plots.topics(source)
        assert ax.get_yticklabels()[0].get_text().split()[2].strip(",") in ENGLISH["stars"]
        assert list(ax.lines[0].get_xdata()) == pytest.approx([-90, 45, 45])
        assert [len(filled.get_offsets()) for filled in ax.collections] == [3, 0]
    ax = qa.plots.topics(table, top=1)
    assert len(ax.get_yticks()) == 1 and ax.get_xlabel().endswith("3 of 3 topics differ")
    plt.close("all")
