"""What word processors, web pages and other countries' keyboards put in the place of plain ASCII."""

import re

ODD_SPACES = "\u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000"
INVISIBLE = "\u00ad\u200b\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\u2066\u2067\u2068\u2069\ufeff"
"""They take no room. The joiners are not among them, since those are part of how some words are spelt."""

_DOUBLE_QUOTES = "“”„‟«»＂「」『』"
_SINGLE_QUOTES = "‘’‚‛‹›＇´"
QUOTE_MARKS = _DOUBLE_QUOTES + _SINGLE_QUOTES

# Editors choose a mark's direction by what is before it, and often curl only one of a pair. So any of a kind closes.
# A single mark that follows a letter, and does not end the value, is an apostrophe.
_IN_DOUBLE = rf"""[{_DOUBLE_QUOTES}][^{_DOUBLE_QUOTES}"\r\n]*[{_DOUBLE_QUOTES}"]"""
_IN_SINGLE = rf"""[{_SINGLE_QUOTES}](?:[^{_SINGLE_QUOTES}'\r\n]|(?<=\w)[’'](?=[\w ]))*?[{_SINGLE_QUOTES}']"""
IN_QUOTE_MARKS = f"(?:{_IN_DOUBLE}|{_IN_SINGLE})"
_UNCLOSED = re.compile(rf"""[{_DOUBLE_QUOTES}][^{_DOUBLE_QUOTES}"]+""")

NUMBER_WITH_COMMA = re.compile(r"(?<![\w.])[+-]?[0-9]+(?:, ?[0-9]+)+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?(?![\w.])")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}(?:[,\s'’][0-9]{3})+(?:\.[0-9]+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+(?:[eE][+-]?[0-9]+)?")
_NUMBER = re.compile(r"[+-]?[0-9]*\.?[0-9]+(?:[eE][+-]?[0-9]+)?")
_AS_ASCII = str.maketrans("−–‑－．，０１２３４５６７８９", "----.,0123456789")


def without_quote_marks(text: str) -> str:
    """Those round the whole of it. French sets a space inside them."""
    if not re.fullmatch(IN_QUOTE_MARKS, text):
        return text
    if text[0] in "«‹":
        return text[1:-1].strip()
    return text[1:-1]


def is_unclosed(text: str) -> bool:
    """A single mark may begin a name, as in ’s-Hertogenbosch. A double one does not."""
    return bool(_UNCLOSED.fullmatch(text))


def number_fix(typed: str) -> str | None:
    """How to write a number that cannot be read as it is. Where it could be two, it gives both."""
    text = typed.translate(_AS_ASCII).replace(", ", ",")
    readings = []
    if _THOUSANDS.fullmatch(text):
        readings.append(re.sub(r"[,\s'’]", "", text))
    if _DECIMAL_COMMA.fullmatch(text):
        readings.append(text.replace(",", "."))
    if text != typed and _NUMBER.fullmatch(text):
        readings.append(text)
    if not readings:
        return None
    return f"write {', or for a decimal, '.join(readings)}"
