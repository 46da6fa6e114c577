"""Which texts hold which phrases: runs of one to three words or symbols, whatever their case.

This module needs numpy, scipy and pyarrow, so import it where it is used.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from qakit.text import UNSPACED

Indices = NDArray[Any]

LONGEST = 3
LEAST_UNITS = 5  # independent tasks in which a phrase must occur to be tested
_ROWS_FOR_EACH_USE = 4000  # of 100,000 rows, a phrase must occur in 25
# Each character of a script without spaces is a token.
_LETTER = rf"[\w--[{UNSPACED}]]"
_NO_LETTER = rf"[^{_LETTER}]"
_GAP = r"""[\s.,:;(){}'"’-]"""
# A token is a word or any other character outside the gaps: "So, \frac{1}{2}!" gives So \ frac 1 2 !
_TOKEN = rf"{_LETTER}+|[^{_GAP}]"
_TEXTS_AT_ONCE = 4000
_NONE = -1


@dataclass(frozen=True)
class Phrases:
    """The phrases of a text column. A phrase is known by its column in `matrix`."""

    matrix: Any  # a sparse array of rows by phrases, true where the row holds the phrase
    lengths: Indices  # the number of tokens in each row
    parts: Indices  # each phrase's tokens, as indices into `vocabulary`, padded with _NONE
    vocabulary: pl.Series
    texts: pl.Series

    def rows(self, phrase: int) -> Indices:
        return self.matrix.indices[self.matrix.indptr[phrase] : self.matrix.indptr[phrase + 1]]

    def tokens(self, phrase: int) -> list[str]:
        return [self.vocabulary[int(part)] for part in self.parts[phrase] if part != _NONE]

    def regex(self, phrase: int) -> str:
        """Return the pattern with which polars' `str.contains` selects exactly the phrase's rows."""
        tokens = pl.Series(self.tokens(phrase))
        is_word = tokens.str.contains(_LETTER).to_list()
        escaped = tokens.str.escape_regex().to_list()
        body = escaped[0]
        for token, neighbours in zip(escaped[1:], itertools.pairwise(is_word), strict=True):
            body += _GAP + ("+" if all(neighbours) else "*") + token
        # \b would find no edge between a Latin word and a Chinese one.
        before = f"(?:^|{_NO_LETTER})" if is_word[0] else ""
        after = f"(?:$|{_NO_LETTER})" if is_word[-1] else ""
        return f"(?i){before}({body}){after}"

    def words(self, phrase: int) -> str:
        """Return the phrase as its first rows most often write it, in lower case."""
        written = self.texts.gather(self.rows(phrase)[:25]).str.extract(self.regex(phrase))
        usual = min(written.drop_nulls().mode(), key=lambda text: (len(text), text), default=None)
        return re.sub(r"\s+", " ", _fold_case(usual or " ".join(self.tokens(phrase))))

    def overlap(self, one: int, other: int) -> bool:
        """Return whether two phrases mark much the same rows, or one mostly occurs within the other."""
        total = self.matrix.shape[0]
        few, many = sorted((self.rows(one), self.rows(other)), key=len)
        both = int(np.isin(few, many, kind="table").sum())
        covariance = both * total - len(few) * len(many)
        variances = len(few) * (total - len(few)) * len(many) * (total - len(many))
        if covariance**2 >= variances / 2:  # either phrase explains half of the other's variance
            return True
        share_a_token = bool(set(self.parts[one]) & set(self.parts[other]) - {_NONE})
        beyond_chance = covariance / (len(few) * (total - len(many)))  # 1 if `few` never comes without `many`
        return share_a_token and beyond_chance >= 0.5


def count_phrases(texts: pl.Series, least: int = LEAST_UNITS) -> Phrases:
    """Find the phrases that occur in at least `least` rows, or more in a large column. A null text holds none."""
    least = max(least, len(texts) // _ROWS_FOR_EACH_USE)
    tokens, lengths, vocabulary = _tokenise(texts)
    ends = np.cumsum(lengths)
    blocks, all_parts = [], []
    # At each place in the texts, the phrase that starts there.
    codes = tokens
    parts = np.arange(len(vocabulary))[:, None]
    for size in range(1, LONGEST + 1):
        if size > 1:
            codes, parts = _lengthen(codes, parts, ends)
        block, common, codes = _keep_common(codes, len(parts), ends, least)
        parts = parts[common]
        blocks.append(block)
        all_parts.append(np.pad(parts, [(0, 0), (0, LONGEST - size)], constant_values=_NONE))
    # The longest come first, so that a stable sort prefers them among phrases with the same rows.
    matrix = sparse.hstack(blocks[::-1], format="csc")
    return Phrases(matrix, lengths, np.concatenate(all_parts[::-1]), vocabulary, texts)


def merge_overlapping(phrases: Phrases, ranked: Iterable[int]) -> Iterator[int]:
    """Go through phrases, strongest first, and yield each that overlaps none given before."""
    kept: list[int] = []
    for phrase in ranked:
        if not any(phrases.overlap(phrase, earlier) for earlier in kept):
            kept.append(phrase)
            yield phrase


def _tokenise(texts: pl.Series) -> tuple[Indices, Indices, pl.Series]:
    """Return all texts' tokens in one array, as indices into a vocabulary, with the number of tokens in each text."""
    categories = pl.Categories.random()
    as_codes = pl.List(pl.Categorical(categories))
    tokens = pl.first().fill_null("").str.extract_all(_TOKEN).cast(as_codes).to_physical()
    batches = [
        texts.slice(start, _TEXTS_AT_ONCE).to_frame().lazy().select(tokens)
        for start in range(0, max(len(texts), 1), _TEXTS_AT_ONCE)
    ]
    lists = pl.concat(batches).collect(engine="in-memory").to_series()
    folded = pa.array([_fold_case(token or "") for token in categories.to_series()], pa.string()).dictionary_encode()
    codes = folded.indices.to_numpy()[lists.explode().drop_nulls().to_numpy()]
    return codes, lists.list.len().to_numpy().astype(np.int64), pl.Series(folded.dictionary)


def _fold_case(text: str) -> str:
    """Fold case letter for letter, as a regex's (?i) does: µ becomes μ, and ß does not become ss."""
    if text.isascii():
        return text.lower()
    return "".join(min(letter.casefold(), letter.lower(), letter, key=len) for letter in text)


def _lengthen(codes: Indices, parts: Indices, ends: Indices) -> tuple[Indices, Indices]:
    """Number the phrases of one more token. Only two common phrases, one place apart, can make a common one."""
    joins = np.zeros(len(codes), bool)
    joins[:-1] = (codes[:-1] != _NONE) & (codes[1:] != _NONE)
    joins[ends[ends > 0] - 1] = False  # no phrase runs on into the next text
    pairs = codes[joins].astype(np.int64)
    pairs *= len(parts)
    pairs += codes[1:][joins[:-1]]
    numbered = pa.array(pairs).dictionary_encode()
    longer = np.full(len(codes), _NONE, np.int32)
    longer[joins] = numbered.indices.to_numpy()
    first, second = np.divmod(numbered.dictionary.to_numpy(), max(len(parts), 1))
    return longer, np.column_stack([parts[first], parts[second, -1]])


def _keep_common(codes: Indices, count: int, ends: Indices, least: int) -> tuple[Any, Indices, Indices]:
    """Return the matrix of the phrases in at least `least` rows, their old numbers, and `codes` with their new ones."""
    shifted = codes + 1  # column 0 takes the places where no phrase starts
    starts = np.append(0, ends).astype(np.int32 if len(codes) < 2**31 else np.int64)
    matrix = sparse.csr_array((np.ones(len(codes), bool), shifted, starts), shape=(len(ends), count + 1)).tocsc()
    matrix.sum_duplicates()
    common = np.flatnonzero(np.diff(matrix.indptr)[1:] >= least)
    numbers = np.full(count + 1, _NONE, np.int32)
    numbers[common + 1] = np.arange(len(common))
    return matrix[:, common + 1], common, numbers[shifted]
