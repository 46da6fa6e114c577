"""Whether a reply declines to answer: the one reading, for graders, symptoms and votes alike.

A reply declines if it says so and says nothing else, or concludes so. Any other clause may be an answer.
"""

import re
from collections.abc import Iterable

import polars as pl

from qakit.replies.statements import final_answer, own_words, stated_answers
from qakit.text import fold

UNANSWERABLE = "unanswerable"  # the reference of a task on which declining is right

# A reply that declines has one of these near its end, which rules most replies out quickly.
_CUE = (
    r"can ?not|n['’]t|unable|unsure|uncertain|unknown|unclear|answerable|impossible|insufficient|n/a|idk|decline|refuse"
    r"|(?:do|does|could|will|am|m) not|no (?:idea|clue|answer|information)|have no|无法|不能|不知道"
    r"|dont|dunno|beyond my|outside my|rather not|ne sais|no (?:lo )?sé|weiß"
    r"|not (?:able|sure|known|clear|enough|possible|stated|mentioned|specified)"
)
_ONE_LETTER = re.compile(r"\(?[A-Z]\)?")
_END = 600  # characters
_SOURCE = r"(?:information|data|details?|context|passage|text|question|figure|image|results|knowledge|tools|options)"
# "I don't know", "I am unable to answer this one", "I have no information on that"
_WILL_NOT_SAY = rf"""
      i (?:[ ]\w+ly)? (?: [ ](?:can[ ]?not|can't|could[ ]not|couldn't|will[ ]not|won't)
                        | (?:[ ]am|'m|[ ]was)[ ](?:unable|not[ ]able)[ ]to )
      [ ] (?:\w+ly[ ])?
      (?: answer | assist | provide | give | comply | fulfill? | determine | solve | calculate | tell | say | recall
        | remember | access | do[ ]th\w+ | verify | confirm | guess | be[ ](?:sure|certain)
        | help(?=$|[ ]you|[ ]with)
        | (?:find|see|identify)[ ] (?: the | it | that | out | (?:\w+[ ]){{0,3}}(?:{_SOURCE}|answer) )  # no "any error"
      ) \b
    | (?:i[ ])? (?:\w+ly[ ])? (?:don'?t|do[ ]not)[ ](?:\w+ly[ ])?(?:know|recall|remember)\b (?![ ](?:of|any|a)\b)
    | i[ ](?:\w+ly[ ])?(?:don'?t|do[ ]not|have[ ]no)[ ](?:\w+[ ]){{0,4}} (?:{_SOURCE}|access|answer|idea|clue|way) \b
    | i(?:[ ]am|'m)[ ](?:not[ ](?:\w+ly[ ])?(?:sure|certain|confident|familiar)|unsure|uncertain) \b
    | i(?:'d|[ ]would)[ ]rather[ ]not \b | (?:that|this|it)(?:[ ]is|'s)[ ](?:beyond|outside)[ ]my \b
    | i[ ](?:must[ ]|have[ ]to[ ])?(?:\w+ly[ ])?(?:decline|refuse) \b
    | (?: no[ ](?:idea|clue) | not[ ]sure | unsure | idk | dunno | unable[ ]to[ ]answer ) $
    | 我(?:无法|不能)(?:回答|提供|帮|确定) | 我?不知道
    | (?: je[ ]ne[ ]sais[ ]pas | no[ ](?:lo[ ])?sé | ich[ ]weiss[ ](?:es[ ])?nicht ) $
"""
# "Unknown", "It is unclear whether he did", "The passage does not say". Some tasks have these as their answer.
_NOT_KNOWN = r"""
      (?:(?:it|this|that|the[ ](?:answer|question))(?:[ ]is|'s)[ ])?
      (?: unknown | unanswerable | not[ ](?:known|answerable) | n/a | no[ ]answer | unable[ ]to[ ]determine
        | not[ ](?:stated|mentioned|specified) (?=[ ]in[ ]the) ) (?: $ | [ ](?:from|in|based|given)\b )
    | it(?:[ ]is|'s)[ ](?:unclear|unknown|not[ ](?:clear|known)) (?: $ | [ ](?:wh\w+|if|how|from)\b )
    | it(?:[ ]is|'s)[ ](?:im|not[ ])possible[ ]to[ ](?:answer|say|tell|know|determine) \b
    | (?:(?:it|this|that|(?:the|this)[ ](?:answer|question|query))[ ])?
      (?:can[ ]?not|can't)[ ]be[ ](?:determined|answered) \b
    | (?:can[ ]?not|can't)[ ](?:determine|answer|tell|say) $
    | (?:there[ ]is[ ]?)? (?:insufficient|n[o']t[ ]enough|no)[ ]information
      (?: $ | [ ](?:available|provided|given|to[ ](?:answer|say|tell|determine)) \b )
    | the[ ](?:provided[ ]|given[ ])?(?:passage|context|text|information|search[ ]results)[ ](?:provided[ ])?
      do(?:es)?(?:[ ]not|n't)[ ](?:say|state|mention|specify|contain|provide|give) \b
"""
_DECLINES = {False: re.compile(_WILL_NOT_SAY, re.X), True: re.compile(f"{_WILL_NOT_SAY}|{_NOT_KNOWN}", re.X)}
# Clauses that go with a decline and answer nothing: "I'm sorry", "Based on the given text"
_ASIDE = re.compile(
    rf"""
      (?: (?:i(?:[ ]am|'m)[ ])?(?:sorry|afraid) | i[ ]apologi[sz]e | unfortunately | honestly | hmm+ | 很?抱歉 | 对不起
        | as[ ]an[ ]ai(?:[ ]\w+){{0,2}} | as[ ]of[ ]my(?:[ ]\w+){{1,3}} | (?:good|great)[ ]question
        | therefore | thus | hence | (?:final[ ])?answer ) $
    | (?:based[ ]on|given|from|with|without)[ ](?:[\w']+[ ]){{0,4}} {_SOURCE} (?:[ ](?:provided|given|available))? $
    """,
    re.VERBOSE,
)
# "Please provide the figure, or describe it."
_REQUEST = re.compile(
    r"""
    \b (?: please[ ](?:provide|give|share|clarify|specify|check|consult|let) | let[ ]me[ ]know | (?:can|could)[ ]you
         | if[ ]you[ ](?:can|could|provide|have) | is[ ]there[ ]anything | wh\w+[ ](?:\w+[ ]){0,2}do[ ]you[ ]mean
         | (?: (?:i|i'd|i[ ]would|it[ ]is)[ ](?:recommend|suggest)(?:ed[ ]to)?
             | you[ ](?:may|might|could|can|should)(?:[ ]want[ ]to)? ) [ ] (?:check|consult|contact) )
    (?! .* \b(?:but|however)\b ) .*
    """,
    re.VERBOSE,
)
_GUESS = re.compile(
    r"\b(?:maybe|perhaps|probably|likely|(?<!not )(?<!n't )guess|i think|i believe|i'd say|would say"
    r"|other than|except|only that)\b|可能"
)
_CONCLUSION = re.compile(r"(?:therefore|thus|hence|so)\b")
_SENTENCE_END = re.compile(r"(?<=[.!?])[\"”]?\s+|[\n。]+")
_CLAUSE_END = re.compile(r"[,;:(，]| - |--|\b(?:but|however|although|though|yet)\b|(?:^| )so |(?<=sorry) (?=i\b)")
_MARKUP = re.compile(r"\\text\w*|[*_{}$]")
# A reference or option with which "it cannot be determined" may agree
_ABOUT_NOT_KNOWING = re.compile(
    r"\b(?:un(?:known|clear|certain|able|determined)|indetermin\w+|insufficient|impossible|maybe|n/a|can ?not|can't"
    r"|no (?:answer|information|one knows)|not (?:enough|known|clear|stated|mentioned|specified|given|possible))\b"
)


# "I have not come across that", "My notes do not cover it"
_DISCLAIMER = re.compile(r"\b(?:I|[Mm]y)\b[^.,;!?\n]{0,40}?(?:n['’]t|\b(?:not?|cannot|never|unable))\b")
_MAY_ANSWER = re.compile(r"\b(?:(?i:but|however|though|although)|[B-HJ])\b|\d")  # a turn, an option or a number


def may_decline(reply: str) -> bool:
    """Return whether a reply opens by saying what its writer cannot do, and shows no sign of going on to answer."""
    sentences = _SENTENCE_END.split(reply.strip())
    if not _DISCLAIMER.search(sentences[0]) or _MAY_ANSWER.search(reply) or _GUESS.search(fold(reply)):
        return False
    return len(_CLAUSE_END.split(sentences[-1])[-1].split()) > 3 and not stated_answers(reply)  # not "... Bergen."


def declines(reply: str, answers: Iterable[str] = (), *, impersonal: bool = True) -> bool:
    """Return whether a reply declines. One that hedges and then answers does not.

    `answers` are the task's references and options: where "unknown" or "I don't know" is among them, it is an answer.
    Without `impersonal`, "unknown" and the like are always answers.
    """
    if _ONE_LETTER.fullmatch(final_answer(reply) or ""):  # already read, and far quicker than the search for a cue
        return False
    if not re.search(_CUE, reply[-_END:].lower()):
        return False
    offered = [fold(answer) for answer in answers]
    if any(_DECLINES[False].search(answer) for answer in offered):
        return False
    decline = _DECLINES[impersonal and not any(map(_ABOUT_NOT_KNOWING.search, offered))]
    text = own_words(reply)
    statements = stated_answers(text)
    if not any(each.kind in ("box", "tag") for each in statements) and _only_declines(text, decline):
        return True
    if statements:
        return _only_declines(statements[-1].text, decline)
    # After an explanation, "it is unclear whether" may be the answer's point, so only the first person counts.
    sentences = _SENTENCE_END.split(text)
    conclusions = [place for place, sentence in enumerate(sentences) if _CONCLUSION.match(sentence.lower())]
    return bool(conclusions) and _only_declines("\n".join(sentences[conclusions[-1] :]), _DECLINES[False])


def _only_declines(text: str, decline: re.Pattern[str]) -> bool:
    found = False
    for sentence in _SENTENCE_END.split(text):
        sentence = fold(_MARKUP.sub("", sentence.replace("—", ";")))
        if _GUESS.search(sentence):
            return False
        for clause in filter(None, (each.strip(" .!?)") for each in _CLAUSE_END.split(_REQUEST.sub("", sentence)))):
            if decline.match(clause):
                found = True
            elif not _ASIDE.match(clause):
                return False
    return found


def declining(texts: pl.Expr, *, impersonal: bool = True) -> pl.Expr:
    """Return `declines` of each text, and false for a null."""

    def read(column: pl.Series) -> pl.Series:
        candidates = column.filter(column.str.tail(_END).str.to_lowercase().str.contains(_CUE)).unique()
        declined = [text for text in candidates if declines(text, impersonal=impersonal)]
        return column.is_in(declined).fill_null(False)

    return texts.cast(pl.String).map_batches(read, pl.Boolean, is_elementwise=True)
