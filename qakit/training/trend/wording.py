"""The phrases whose use rises or falls, and the answers that gain ground."""

import collections
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from qakit.failures.phrases import LEAST_UNITS, Indices, Phrases, count_phrases
from qakit.scores.formulas import LEVEL, Array
from qakit.training.trend.changes import Cells, Changes
from qakit.training.trend.measures import Measure

_MOST_CHARACTERS = 40_000_000  # of a larger run, a sample is searched
_FEW_STEPS = 10
_COLUMNS_AT_ONCE = 2000
_MOST_PHRASES, _MOST_ANSWERS, _MOST_TRIED = 10, 3, 1500
_LONGEST_NAME = 14  # words
_EXAMPLES, _AGREEMENT = 40, 0.85
_SENTENCE_BREAK = re.compile(r"[.!?。](?:\s|$)|\n")


def rising_answers(rows: pl.DataFrame, searches: int) -> list[Measure]:
    """Find the answers that take a growing share. That shows a collapse long before the overall variety does."""
    answered = rows.select("step", "unit", "answer").drop_nulls()
    least = min(LEAST_UNITS, answered["unit"].n_unique())
    common = answered.filter(pl.col("unit").n_unique().over("answer") >= least)["answer"].unique().sort()
    if common.is_empty() or answered["step"].n_unique() < 2:
        return []
    codes = answered["answer"].replace_strict(common, range(len(common)), default=None)
    places = (codes.is_not_null().arg_true().to_numpy(), codes.drop_nulls().to_numpy())
    marks = sparse.csc_array((np.ones(codes.count()), places), shape=(answered.height, len(common)))
    cells = Cells(answered["step"].to_numpy(), answered["unit"].to_numpy())
    changes, passed, tests = _screen(cells, marks, searches)
    rising = common.gather(passed[changes.direction[passed] > 0][:_MOST_ANSWERS])
    return [Measure(f'share of answer "{each}"', "variety", rows["answer"] == each, tests=tests) for each in rising]


def changing_phrases(rows: pl.DataFrame, searches: int) -> list[Measure]:
    """Find the phrases that changed, apart from those that merely come with a stronger change."""
    read = _sample(rows.drop_nulls("text"))
    if read["step"].n_unique() < 2:
        return []
    phrases = count_phrases(read["text"])
    if not phrases.matrix.shape[1]:
        return []
    cells = Cells(read["step"].to_numpy(), read["unit"].to_numpy())
    changes, passed, tests = _screen(cells, phrases.matrix, searches)
    causes = [cells.means(np.log1p(phrases.lengths))]
    kept: list[int] = []
    for phrase in passed[:_MOST_TRIED].tolist():
        if any(phrases.overlap(phrase, earlier) for earlier in kept):
            continue
        use = np.bincount(cells.of_row[phrases.rows(phrase)], minlength=len(cells.sizes)) / cells.sizes
        # The strongest phrase stays, since it may be the very words that made the replies longer.
        left = _unexplained(cells, use, causes, changes.cut[phrase]) if kept else 1
        if left > 0.5 and cells.p_value(min(left, 1) * changes.strength[phrase], tests * searches) <= LEVEL:
            kept.append(phrase)
            causes.append(use)
            if len(kept) == _MOST_PHRASES:
                break
    regexes = {_wording(phrases, phrase): phrases.regex(phrase) for phrase in reversed(kept)}
    uses = rows.select(pl.col("text").str.contains(regex).alias(regex) for regex in regexes.values())
    return [Measure(words, "phrase", uses[regex], regex, tests) for words, regex in regexes.items()]


def _sample(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep whole cells and, where there are few steps to compare, a task's cells at all of them."""
    share = _MOST_CHARACTERS / max(float(rows["text"].str.len_bytes().cast(pl.Int64).sum()), 1)
    if share >= 1:
        return rows
    keys = rows["unit"].to_numpy()
    if rows["step"].n_unique() > _FEW_STEPS:
        keys = keys + rows["step"].to_numpy() * (keys.max() + 1)
    distinct, places = np.unique(keys, return_inverse=True)
    return rows.filter(np.random.default_rng(0).permutation(len(distinct))[places] < share * len(distinct))


def _screen(cells: Cells, marks: Any, searches: int) -> tuple[Changes, Indices, int]:
    """Test every column. Return also those that pass, strongest first, and the number that were searched."""
    starts = range(0, marks.shape[1], _COLUMNS_AT_ONCE)
    blocks = [cells.test(cells.shares(marks[:, start : start + _COLUMNS_AT_ONCE])) for start in starts]
    changes = Changes(*map(np.concatenate, zip(*(vars(block).values() for block in blocks), strict=True)))
    searched = changes.units >= min(LEAST_UNITS, len(cells.per_unit))
    tests = max(int(searched.sum()), 1)
    passed = np.flatnonzero(searched & (cells.p_value(changes.strength, tests * searches) <= LEVEL))
    return changes, passed[np.argsort(-changes.strength[passed], kind="stable")], tests


def _unexplained(cells: Cells, use: Array, causes: Sequence[Array], cut: int) -> float:
    """Return the share of a change that is left after a regression, on each side of the cut, on other changes."""
    later = cells.step >= cut
    table = np.array([use, *causes])
    contrast = np.where(later, 1 / later.sum(), -1 / (~later).sum())
    shifts = np.einsum("ij,j", table, contrast)
    table -= table.mean(axis=1, keepdims=True) + np.outer(shifts, later - later.mean())
    products = np.einsum("ij,kj", table, table)  # BLAS would start threads, which cost more than they save
    slopes = np.linalg.lstsq(products[1:, 1:], products[0, 1:], rcond=1e-9)[0]
    return float(1 - slopes @ shifts[1:] / shifts[0]) if shifts[0] else 0.0


def _wording(phrases: Phrases, phrase: int) -> str:
    """Return a phrase's words, with those of its sentence that nearly always occur around them."""
    holding = phrases.rows(phrase)
    texts = phrases.texts.gather(holding[:: max(len(holding) // _EXAMPLES, 1)])
    regex = phrases.regex(phrase)
    before, after = [], []
    for text, match, words in zip(texts, texts.str.extract(regex, 0), texts.str.extract(regex), strict=True):
        if words is not None:
            start = text.index(match) + match.index(words)
            before.append(re.findall(r"\w+\W*", _SENTENCE_BREAK.split(text[:start])[-1])[::-1])
            after.append(re.findall(r"\W*\w+", _SENTENCE_BREAK.split(text[start + len(words) :])[0]))
    core = phrases.words(phrase)
    left = _shared_start(before)[: _LONGEST_NAME - len(core.split())]
    right = _shared_start(after)[: _LONGEST_NAME - len(core.split()) - len(left)]
    return re.sub(r"\s+", " ", "".join([*reversed(left), core, *right]))


def _shared_start(examples: Sequence[Sequence[str]]) -> Sequence[str]:
    shared: Sequence[str] = ()
    for size in range(1, _LONGEST_NAME):
        starts = collections.Counter(tuple(map(str.lower, each[:size])) for each in examples if len(each) >= size)
        if max(starts.values(), default=0) <= _AGREEMENT * len(examples):
            break
        shared = starts.most_common(1)[0][0]
    return shared
