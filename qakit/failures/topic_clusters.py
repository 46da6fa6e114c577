"""Cluster texts by their words: TF-IDF, a truncated SVD and k-means (latent semantic analysis).

This module needs numpy and scipy, so import it where it is used.
"""

import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.cluster import vq

from qakit.graders.words import NEGATIONS, STOP_WORDS
from qakit.options import options_in_question
from qakit.text import UNSPACED

Array = NDArray[Any]

_ASKING = """above according after all among answer any assume assuming because before being below best between both
calculate called choose compare compute concerning consider considered contrast correct correctly define describe
described describes determine discuss during each either else estimate evaluate example except explain false find
following follows four give given gives here however iii incorrect just know known least let likely made make makes
many may meant might more most much must named need now off once one only other our out over own per please question
questions refers regarding respectively return same select several shall should show shown shows since some statement
statements such suppose take term terms three through true two under until upon use used uses using very want way well
whether while whose within you your"""
_NO_TOPIC = sorted(STOP_WORDS | NEGATIONS | set(_ASKING.split()))
_NOISE = r"""(?x)
    \\(?:begin|end)\{\w+\*?\} | \\[a-z]+ | https?://\S+            # \begin{array}, \frac, an address
    | 下列 | 以下 | 关于 | 正确 | 错误 | 说法 | 选项 | 什么 | 多少 | 如何
    | 哪[一个些种项]* | [的是了吗呢这]                             # Chinese for "which of these is true"
"""
_SENTENCE_END = r"[.?!:]\s|[\n。？！：]"
_WORD = rf"[{UNSPACED}]{{2,}}|[\p{{L}}\p{{M}}--{UNSPACED}]{{2,}}"
_UNSPACED = re.compile(f"[{UNSPACED}]")
NAME_WORDS = 3
_WORDS_LISTED = 10
_MOST_AT_ONCE = 32  # clusters. More are found by splitting again, so that time grows with the texts, not their square.
_FITTED = 3000  # texts on which k-means finds its centres
_LONGEST_WORD = 6  # characters, in a script without spaces


class Topic(NamedTuple):
    words: list[str]  # the most telling come first
    is_mixed: bool = False  # under a third of its texts hold a word of its name


def find_topics(texts: pl.Series, size: float, seed: int) -> tuple[Array, list[Topic]]:
    """Return each text's topic as a number, and the topics.

    Texts that share no telling word with another are one topic without words. So are all texts, if they do not split.
    """
    numbers = np.zeros(len(texts), int)
    if round(len(texts) / size) < 2:
        return numbers, [Topic([])]
    sentences = _sentences(texts)
    counts, vocabulary = _term_matrix(sentences, len(texts))
    weights, terms = _tf_idf(counts)
    has_words = np.diff(weights.indptr) > 0
    parts = _split(counts, np.flatnonzero(has_words), size, np.random.default_rng(seed))
    if len(parts) < 2:
        return numbers, [Topic([])]

    usual = weights.mean(axis=0)
    topics = []
    numbers[~has_words] = len(parts)
    for number, part in enumerate(parts):
        numbers[part] = number
        excess = weights[part].mean(axis=0) - usual
        telling = np.flatnonzero(excess > 0)
        best = telling[np.argsort(-excess[telling], kind="stable")[: 2 * _WORDS_LISTED]]
        topics.append(_describe(vocabulary.gather(terms[best]).to_list(), texts.gather(part)))
    return numbers, topics if has_words.all() else [*topics, Topic([])]


def _sentences(texts: pl.Series) -> pl.DataFrame:
    """Return each `row`'s sentences, without its options.

    A sentence that n texts share has a `weight` of 1/n, so an instruction counts only where a text has nothing else.
    """
    may_list = texts.str.contains(r"[Bb][).:）．、：]").arg_true()  # parsing every text would take a fifth of the time
    stripped = pl.Series([_without_options(text) for text in texts.gather(may_list)], dtype=pl.String)
    stems = texts.clone().scatter(may_list, stripped).to_frame("text").with_row_index("row")
    cleaned = pl.col("text").str.normalize("NFKC").str.to_lowercase().str.replace_all(_SENTENCE_END + r"\s*", "\n")
    split = stems.with_columns(cleaned.str.split("\n")).explode("text")
    return split.with_columns(weight=(1 / pl.col("row").n_unique().over(pl.col("text").hash())).cast(pl.Float32))


def _without_options(question: str) -> str:
    for option in filter(None, reversed(options_in_question(question))):
        before, _, after = question.rpartition(option)
        question = before + after
    return question


def _term_matrix(sentences: pl.DataFrame, height: int) -> tuple[Any, pl.Series]:
    """Return a sparse array of texts by terms, and the terms: words, or character pairs in unspaced scripts."""
    term = pl.col("term")
    found = pl.col("text").str.replace_all(_NOISE, " ").str.extract_all(_WORD)
    every = sentences.lazy().select("row", "weight", term=found).explode("term")
    words = every.filter(~term.is_in(_NO_TOPIC), term.str.len_bytes() > 2).collect(engine="streaming")

    written = words.select(word=term.unique()).with_columns(term="word")
    is_unspaced = term.str.contains(_UNSPACED.pattern)
    singulars = [term.str.strip_suffix("s"), term.str.replace("ies$", "y"), term.str.replace("(s|x|ch|sh)es$", "$1")]
    spaced = written.filter(~is_unspaced).with_columns(
        term=pl.coalesce(*(pl.when((each != term) & each.is_in(term.implode())).then(each) for each in singulars), term)
    )
    pairs = written.filter(is_unspaced).with_columns(at=pl.int_ranges(term.str.len_chars() - 1)).explode("at")
    terms = pl.concat([spaced, pairs.select("word", term.str.slice("at", 2))])
    numbered = terms.select(term="word", column=term.rank("dense") - 1)
    vocabulary = terms["term"].unique().sort()

    cells = words.join(numbered, on="term", maintain_order="left")
    weights, rows, columns = (cells[name].to_numpy() for name in ("weight", "row", "column"))
    counts = sparse.csr_array((weights, (rows, columns)), shape=(height, len(vocabulary)))
    return counts.log1p(), vocabulary


def _tf_idf(counts: Any) -> tuple[Any, Array]:
    """Return rows of unit length over the terms that several texts have but not all, and those terms' columns."""
    holders = np.bincount(counts.indices, minlength=counts.shape[1])
    terms = np.flatnonzero((holders > 1) & (holders < counts.shape[0]))
    weights = counts[:, terms]
    weights.data *= np.log(counts.shape[0] / holders[terms])[weights.indices]
    weights.data /= np.repeat(np.sqrt(weights.power(2).sum(axis=1)), np.diff(weights.indptr))
    return weights, terms


def _split(counts: Any, rows: Array, size: float, rng: np.random.Generator) -> list[Array]:
    """Split rows into clusters of about `size`. One that comes out over twice as large is split again."""
    wanted = min(round(len(rows) / size), len(rows), _MOST_AT_ONCE)
    weights, terms = _tf_idf(counts[rows])
    if wanted < 2 or not len(terms):
        return [rows]
    points = _project(weights, wanted + 24, rng)
    fitted = points[rng.permutation(len(points))[:_FITTED]]
    centres = vq.kmeans(fitted, wanted, iter=8, thresh=1e-3, seed=rng)[0]
    sizes = np.bincount(vq.vq(points, centres)[0], minlength=len(centres))
    # A few near copies of one question are no topic, and are too few to test.
    nearest = vq.vq(points, centres[sizes >= min(size / 4, sizes.max())])[0]
    parts = [rows[nearest == number] for number in np.unique(nearest)]
    if len(parts) == 1:
        return parts
    return [each for part in parts for each in (_split(counts, part, size, rng) if len(part) > 2 * size else [part])]


def _project(weights: Any, dimensions: int, rng: np.random.Generator) -> Array:
    """Project rows on their leading singular vectors, and scale them to unit length.

    The vectors come from subspace iteration (Halko, Martinsson and Tropp 2011), which takes a matrix of any rank.
    """
    basis = rng.standard_normal((weights.shape[1], dimensions), np.float32)
    for _ in range(5):
        basis = linalg.qr(weights.T @ (weights @ basis), mode="economic")[0]
    points = weights @ basis
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(min=1e-9)


def _describe(terms: list[str], texts: pl.Series) -> Topic:
    """Describe a cluster by its first terms, as a reader would write them: 光合 and 合作 are both 光合作用."""
    texts = texts.str.normalize("NFKC").str.to_lowercase()
    joined = " ".join(texts.str.replace_all(_NOISE, " ")) if _UNSPACED.search("".join(terms)) else ""
    words: list[str] = []
    for term in terms:
        if not _UNSPACED.match(term):
            words.append(term)
        elif not any(term in word for word in words):
            words.append(_grow(term, joined))
    words = list(dict.fromkeys(words))[:_WORDS_LISTED]
    return Topic(words, is_mixed=texts.str.contains_any(words[:NAME_WORDS]).sum() < len(texts) / 3)


def _grow(word: str, text: str) -> str:
    """Add to a pair of characters those that nearly always stand beside it."""
    while len(word) < _LONGEST_WORD and word in text:
        pieces = text.split(word)
        longer = Counter([*(piece[-1:] + word for piece in pieces[:-1]), *(word + piece[:1] for piece in pieces[1:])])
        usual = [each for each, count in longer.items() if count >= 0.8 * (len(pieces) - 1)]
        whole = [each for each in usual if len(_UNSPACED.findall(each)) > len(word)]
        if not whole:
            break
        word = whole[0]
    return word
