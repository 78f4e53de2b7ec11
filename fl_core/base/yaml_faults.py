"""Why a text is not YAML, in words that give the line and the fix."""

import re

import yaml

from fl_core.base.typography import QUOTE_MARKS

_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_CONTROL_NAMES = {"\b": "a backspace", "\v": "a vertical tab", "\f": "a form feed", "\x1a": "Ctrl-Z", "\x1b": "Escape"}

# Each is by a part of PyYAML's message, or of the lines that it is about. The first that fits is given.
_REWORDED = {
    "expected '<document start>'": "more follows the end of the document; remove any ... above, or put # before it",
}
_FIXES_BY_MESSAGE = {
    "but found ','": 'Put quotes round a comma that is a value: ",".',
    "escape": "Between double quotes, \\ starts an escape. Use single quotes.",
    "character '`'": 'Use straight quotes (") in place of `, and remove any line of ```.',
    "cannot start any token": "Put quotes round a value that starts with it.",
    "scanning an alias": "Put quotes round a value that starts with *.",
}
_FIXES_BY_LINE = {
    r"(?m)^ *\t": "Indent with spaces, not tabs.",
    f"[\"'].*[{QUOTE_MARKS}]": "A straight quote is closed only by another straight one.",
    "[：，]": "Type the plain : and , in place of ： and ，.",
}
_GENERAL_FIXES = {
    "mapping values": "On this line or the one above, check the indent, and that a plain space follows the colon.",
    "quoted scalar": "A quote is not closed.",
}


def syntax_words(error: yaml.MarkedYAMLError, text: str) -> str:
    """To follow the file's name."""
    mark = error.problem_mark
    if error.context == "while scanning a quoted scalar" or error.context == "while scanning a simple key":
        # It has read on, far past the slip.
        mark = error.context_mark
    if mark is None:
        return f": {error.problem}."
    where = f", line {mark.line + 1}"
    if type(error) is yaml.MarkedYAMLError:
        # The loader's own, which has its fix.
        return f"{where}: {error.problem}."
    message = f"{error.context} {error.problem}"
    if reworded := _first(_REWORDED, message):
        return f"{where}: {reworded}."
    line = _LINE_BREAK.split(text)[mark.line]
    fix = _first(_FIXES_BY_MESSAGE, message) or _first(_FIXES_BY_LINE, line) or _first(_GENERAL_FIXES, message)
    return f"{where}: {error.problem}. {fix}".strip()


def control_words(error: yaml.reader.ReaderError, text: str) -> str:
    """To follow the file's name."""
    character = text[error.position]
    if character == "\0" or "\ud800" <= character <= "\udfff":
        return " is not UTF-8 text. Save it as UTF-8."
    lines = _LINE_BREAK.split(text[: error.position])
    name = _CONTROL_NAMES.get(character, "a control character")
    return (
        f", line {len(lines)}: column {len(lines[-1]) + 1} has {name} (U+{ord(character):04X}), "
        "which an editor may not show. Delete it, or type the line again."
    )


def _first(fixes: dict[str, str], text: str) -> str:
    return next((fix for pattern, fix in fixes.items() if re.search(pattern, text)), "")
