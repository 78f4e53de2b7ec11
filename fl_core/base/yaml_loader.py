"""YAML as people type and paste it, read into text, lists and mappings.

What looks like a space or a pair of quotes is read as one. What could mean two things is refused, by a
`yaml.MarkedYAMLError` that says how to mend it.
"""

import re
from typing import Any

import yaml

from fl_core.base import typography
from fl_core.base.typography import IN_QUOTE_MARKS, INVISIBLE, ODD_SPACES

MAX_NESTING = 16
_AS_SPACES = str.maketrans(dict.fromkeys(ODD_SPACES + "\t", " "))
_VALUE_ENDS = r"\s*[\r\n\0]|\s*:[\s\0]|\s+#"
_QUOTED = re.compile(rf"{IN_QUOTE_MARKS}(?={_VALUE_ENDS})")
# In a list such as [“, a, ”], each mark is a value.
_QUOTED_IN_BRACKETS = re.compile(rf"(?!.(?:, |\])){IN_QUOTE_MARKS}(?={_VALUE_ENDS}|\s*[,:\]}}])")


class Unquoted(str):
    """A scalar that was written without quotes, and so may be meant as a number."""


class CommaList(list[Any]):
    """A list in which a comma stands between two digits, and so may be meant as part of a number."""

    typed = ""
    """Those digits and their comma."""
    is_uneven = False
    """Whether it has a space after another comma."""


class TextLoader(yaml.BaseLoader):
    _depth = 0

    def __init__(self, text: str) -> None:
        # The scanner finds its way by the buffer, in which all spaces are alike, and takes values through `prefix`.
        super().__init__(text.translate(_AS_SPACES))
        self._typed = text + "\0"

    def prefix(self, length: int = 1) -> str:
        return self._typed[self.index : self.index + length]

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.peek() in INVISIBLE:
            column = self.column
            self.forward()
            self.column = column
            super().scan_to_next_token()
        if self.flow_level or self.peek() == "\0":
            return
        before = self._typed[self.index - self.column : self.index]
        if before.isspace() and "\t" in before:
            raise _fault("indent with spaces, not tabs", self.get_mark())

    def scan_plain(self) -> yaml.ScalarToken:
        start = self.get_mark()
        pattern = _QUOTED_IN_BRACKETS if self.flow_level else _QUOTED
        if quoted := pattern.match(self._typed, self.index):
            self.forward(len(quoted[0]))
            return yaml.ScalarToken(typography.without_quote_marks(quoted[0]), False, start, self.get_mark(), '"')
        token = super().scan_plain()
        token.value = token.value.rstrip(INVISIBLE)
        if typography.is_unclosed(token.value):
            raise _fault(f'{token.value:.60}: the quote is not closed; put straight quotes (") round it', start)
        return token

    def get_single_node(self) -> Any:
        """Documents that hold nothing, as after a closing `---`, are passed over."""
        found = None
        while self.check_node():
            start = self.peek_event().start_mark
            node = self.get_node()
            if _is_empty(node):
                continue
            if found is not None:
                raise _fault("--- starts a second document, and only one is read; remove it, or split the file", start)
            found = node
        return found

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark = self.peek_event().start_mark
        if self.check_event(yaml.AliasEvent):
            raise _fault("aliases are not allowed; write the value, in quotes if it starts with *", mark)
        if self._depth >= MAX_NESTING:
            raise _fault(f"nested deeper than {MAX_NESTING} levels", mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_scalar(self, node: Any) -> Any:
        if node.style is not None:
            return node.value
        if node.value.lower() in ("~", "null"):
            return None
        return Unquoted(node.value)

    def construct_sequence(self, node: Any, deep: bool = False) -> Any:
        items = super().construct_sequence(node, deep)
        if not all(isinstance(item, Unquoted) for item in items):
            return items
        text = self._typed[node.start_mark.index : node.end_mark.index]
        joined = re.search(r"(?<![\w.])[0-9]+,[0-9]+(?![0-9.])", text)
        if not (node.flow_style and joined):
            return items
        marked = CommaList(items)
        marked.typed = joined[0]
        marked.is_uneven = ", " in text
        return marked

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        previous = None
        for key, value in node.value:
            # YAML reads a forgotten value as null, which would switch a protection off.
            if _is_empty(value):
                raise _fault(self._why_empty(key, previous), key.start_mark)
            if key.value in seen:
                raise _fault(f"the key '{key.value}' is repeated; keep one", key.start_mark)
            seen.add(key.value)
            previous = (key, value)
        return mapping

    def _why_empty(self, key: Any, previous: tuple[Any, Any] | None) -> str:
        if key.value == "":
            return 'a ? or a : stands alone; if it is a value, put quotes round it: "?"'
        if ":" in key.value:
            return f"{key.value}: put a space after the colon"
        if self._typed[key.end_mark.index :].lstrip().startswith(":"):
            return f"{key.value}: the value is empty; give one. A section may be null, for off, or {{}}, for defaults"
        if previous is None:
            return f"{key.value}: between {{ and }}, write key: value. A list goes between [ and ]"
        name, value = previous
        number = typography.NUMBER_WITH_COMMA.match(self._typed, value.start_mark.index)
        if number and (fix := typography.number_fix(number[0])):
            return f"{name.value}: a comma cuts {number[0]} in two; {fix}"
        return (
            f"{key.value} has no colon and no value. If it is part of {name.value}, put a list between [ and ], "
            "or quotes round a text"
        )


def _is_empty(node: Any) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.value == "" and node.style is None


def _fault(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
