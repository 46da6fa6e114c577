"""Symptoms in how a reply is written: where it stops, how much it shows, what it declines, and its language."""

import polars as pl

from qakit.replies import THINK_OPEN, breaks_off, read_each
from qakit.replies.declining import declining
from qakit.replies.unfinished import stops_short
from qakit.text import CHINESE_JAPANESE, KOREAN

_TEXT, _FINAL, _QUESTION = pl.col("text"), pl.col("final"), pl.col("question")

# What surrounds an answer without being working.
_FRAME = r"""(?xi)
    </?[a-zA-Z]+> | \\[a-z]+ | 答案是?
    | (?-u:\b)(?:the|my|final|correct|best|answer|option|choice|is|therefore|thus|so)(?-u:\b)
"""
_REASONS = r"(?i)(?-u:\b)(?:because|since|as|by|then|gives?)(?-u:\b)|因为|[\d)]\s*[-+*/×÷^][^=]*="
_LONGEST_BARE, _MOST_LETTERS = 140, 18
_MOST_TOKENS = 100  # more were spent on thinking that the server did not show

# Greek is left out, since mathematics is written in it.
_SCRIPTS = CHINESE_JAPANESE + KOREAN + r"\p{Cyrillic}\p{Arabic}\p{Hebrew}\p{Thai}\p{Devanagari}"
_OTHER_SCRIPT = rf"[[{_SCRIPTS}]&&\p{{L}}]{{2}}"
_QUOTED = r"""\([^()\n]*\)|"[^"\n]*"|“[^”\n]*”|\*[^*\n]+\*"""
_ENGLISH_WORDS = r"(?-u:\b)(?:the|is|of|and|that|we|to|this|with|are|so|need|answer)(?-u:\b)"
_OTHER_LATIN_WORDS = r"""(?x) (?-u:\b)(?:
    el|los|las|que|una|por|para|es|respuesta|entonces | les|est|une|nous|donc|dans|pour|sont|réponse
    | der|das|und|ist|nicht|wir|ein|eine|antwort | não|uma|então|resposta | che|della|quindi|sono|risposta )(?-u:\b)
"""
_ASKS_FOR_LANGUAGE = r"""(?xi)
    translat | 翻译 | 英[语文]
    | (?-u:\b)(?:in|into)\s(?:English|Chinese|Japanese|Korean|Russian|Arabic|Hebrew|Thai|Hindi
    |Spanish|French|German|Portuguese|Italian)(?-u:\b)
"""
_FEWEST_WORDS = 4  # different common words that show a language


def cut_off() -> pl.Expr:
    """A reply may also stop short after it has stated its answer."""
    unpunctuated = pl.when(~_TEXT.str.contains(r"[^\d]\.$") | _TEXT.str.starts_with(THINK_OPEN)).then(_TEXT)
    seen = read_each(unpunctuated, lambda text: stops_short(text) or breaks_off(text), pl.Boolean())
    return pl.col("stop").eq_missing("max_tokens") | (seen & ~pl.col("ends_in_call"))


def no_working(rows: pl.DataFrame) -> pl.Expr:
    short = rows["text"].filter(rows["text"].str.len_bytes() <= _LONGEST_BARE).unique()
    rest = short.str.replace_all(_FRAME, "")
    # Working is a sentence of its own, so most texts are ruled out before their letters are counted.
    short, rest = (each.filter(rest.str.len_bytes() <= 4 * _MOST_LETTERS) for each in (short, rest))
    short = short.filter(rest.str.replace_all(r"[[:punct:][:space:]]+", "").str.len_bytes() <= _MOST_LETTERS)
    is_bare = _TEXT.is_in(short.filter(~short.str.contains(_REASONS)).implode())
    is_bare &= ~declining(pl.when(is_bare).then(_TEXT))
    has_reply = (_TEXT != "") | pl.col("ends_in_call")
    thought_unseen = pl.col("output_tokens").fill_null(0) > _MOST_TOKENS
    return is_bare & has_reply & _FINAL.is_not_null() & ~pl.col("worked_elsewhere") & ~thought_unseen


def refusal() -> pl.Expr:
    return pl.col("stop").eq_missing("refused") | declining(pl.when(~pl.col("ends_in_call")).then(_TEXT))


def language_switch(rows: pl.DataFrame) -> pl.Series:
    """Compare the reply with its question. Names and quotations in another script do not count."""
    beyond_ascii = pl.any_horizontal(text.str.len_bytes() > text.str.len_chars() for text in (_TEXT, _QUESTION))
    some = rows.select("text", "question").with_row_index().filter(beyond_ascii)
    if some.is_empty():
        return pl.repeat(False, rows.height, eager=True)
    asked_in_script = _QUESTION.str.contains(_OTHER_SCRIPT)
    asked_in_latin = _QUESTION.str.contains(_OTHER_LATIN_WORDS)
    asked_in_english = _QUESTION.str.contains(_ENGLISH_WORDS)
    unquoted = pl.when(_TEXT.str.contains(_OTHER_SCRIPT)).then(_TEXT).str.replace_all(_QUOTED, "")
    to_script = ~asked_in_script & unquoted.str.contains(_OTHER_SCRIPT)
    accented = pl.when(_TEXT.str.contains("[à-öø-ÿß]")).then(_TEXT)
    to_latin = ~asked_in_latin & asked_in_english & (_different(accented, _OTHER_LATIN_WORDS) >= _FEWEST_WORDS)
    to_other_question = pl.when(~asked_in_english & (asked_in_script | asked_in_latin)).then(_TEXT)
    to_english = _different(to_other_question, _ENGLISH_WORDS) >= _FEWEST_WORDS
    switched = some.filter(to_script | to_latin | to_english).filter(~_QUESTION.str.contains(_ASKS_FOR_LANGUAGE))
    return pl.repeat(False, rows.height, eager=True).scatter(switched["index"], True)


def _different(text: pl.Expr, words: str) -> pl.Expr:
    return text.str.extract_all(words).list.n_unique()
