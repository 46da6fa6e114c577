"""Non-Latin scripts: their digits, numerals and words of scale, and text without spaces."""

import re
import unicodedata

from qakit.text import KOREAN, UNSPACED

NO_WORD_BREAKS = UNSPACED + KOREAN  # Korean has spaces, but none before a particle
HAS_UNSPACED = re.compile(f"[{NO_WORD_BREAKS}]")
# The vowel signs of the Indian scripts and their neighbours belong to a word, though `\w` does not match them.
VOWEL_SIGNS = "".join(chr(code) for code in range(0x0900, 0x1800) if unicodedata.category(chr(code)).startswith("M"))

_SCALE_WORDS = {
    10**2: "hundred 百",
    10**3: "thousand tausend mille тыс тысяча тысячи тысяч हज़ार हजार 千 천",
    10**4: "万 萬 만",
    10**5: "lakh lakhs लाख 十万",
    10**6: "million millions millionen mio millón millones milhão milhões milione milioni miljoen млн миллион "
    "миллиона миллионов 百万 百萬",
    10**7: "crore crores करोड़ 千万 千萬",
    10**8: "亿 億 억",
    10**9: "billion milliard milliards milliarde milliarden mrd miliardo miliardi miljard bilhão bilhões млрд миллиард "
    "миллиарда миллиардов 十亿",
    10**12: "trillion billionen billón billones 万亿",
}
SCALES = {word: scale for scale, words in _SCALE_WORDS.items() for word in words.split()}

_CHANGE_OF_SCRIPT = re.compile(f"(?<=[{NO_WORD_BREAKS}])(?=[-(a-zA-Z0-9])|(?<=[a-zA-Z0-9)%])(?=[{NO_WORD_BREAKS}])")
_OTHER_DIGIT = re.compile(r"(?![0-9])\d")
_WIDE_FORMS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # （Ｂ） is (B)
_IN_ASCII = _WIDE_FORMS | str.maketrans("。٫٬", "..,")
_HAN_DIGITS = dict(zip("零一二三四五六七八九〇两兩", [*range(10), 0, 2, 2], strict=True))
_HAN_STEPS = {"十": 10, "百": 100, "千": 1000}
_HAN_MYRIADS = {"万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8}
# 三十五 or 一八八九, but not the 万 of 7万
_HAN_NUMERAL = re.compile("[{0}十][{0}十百千万萬亿億]{{0,20}}".format("".join(_HAN_DIGITS)))


def in_ascii(text: str) -> str:
    """Write the digits of any script, and wide letters and punctuation, in ASCII."""
    if text.isascii():
        return text
    text = text.replace("，", ", ").replace("。", ". ").translate(_IN_ASCII)
    return _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text)


def spaced(text: str) -> str:
    """Set numbers and Latin letters apart from a script that has no spaces: 答案是 1889."""
    return text if text.isascii() else _CHANGE_OF_SCRIPT.sub(" ", text)


def with_han_numerals_in_digits(text: str) -> str:
    """Return 35个 for 三十五个."""
    return text if text.isascii() else _HAN_NUMERAL.sub(lambda numeral: str(_han_value(numeral[0])), text)


def _han_value(numeral: str) -> int:
    if all(char in _HAN_DIGITS for char in numeral):  # a year is read digit by digit
        return int("".join(str(_HAN_DIGITS[char]) for char in numeral))
    total = 0
    digit = 0
    for char in numeral:
        if char in _HAN_DIGITS:
            digit = _HAN_DIGITS[char]
            continue
        if char in _HAN_STEPS:
            total += (digit or 1) * _HAN_STEPS[char]
        else:
            myriad = _HAN_MYRIADS[char]
            below = total % myriad
            total += (below + digit) * myriad - below
        digit = 0
    # 三万五 is 35,000: a last digit counts one place below the step before it.
    last_step = (_HAN_STEPS | _HAN_MYRIADS).get(numeral[-2], 10)
    return total + digit * last_step // 10
