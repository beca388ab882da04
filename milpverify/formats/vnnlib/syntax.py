"""Text to bracketed expressions. Nothing here or downstream recurses, so depth costs no stack."""

import re
from collections.abc import Iterator
from typing import TypeAlias

MAX_DEPTH = 100_000
"""A sum or conjunction written two terms at a time nests as deep as it is long."""

MAX_TOKENS = 8_000_000
"""Over twice what the box of a 224 x 224 colour image takes, and still under 1 GB of memory."""

_TOKEN = re.compile(r'[()\n]|[^\s()\[;"]+|;[^\n]*|\[[^\[\]()\n]*\]|"[^"\n]*"|\S')


class Malformed(Exception):
    """A fault in a property. Whoever knows the file's name turns it into an `InputError`."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause if line is None else f"line {line}: {cause}")
        self.cause = cause


class Expression(list["Term"]):
    """The items between a pair of brackets, and the line of the opening one."""

    __slots__ = ("line",)
    line: int

    @classmethod
    def of(cls, line: int, *items: "Term") -> "Expression":
        expression = cls(items)
        expression.line = line
        return expression

    @property
    def head(self) -> str:
        if not self or not isinstance(self[0], str):
            raise Malformed("an operator must follow '('", self.line)
        return self[0]

    def arguments(self, least: int, most: int = MAX_TOKENS) -> list["Term"]:
        if not least < len(self) <= most + 1:
            wanted = least if least == most else f"at least {least}"
            raise Malformed(f"{shown(self.head)} takes {wanted} arguments, not {len(self) - 1}", self.line)
        return self[1:]

    def words(self, least: int, most: int = MAX_TOKENS) -> list[str]:
        """The arguments, none of which may be bracketed."""
        words = [item for item in self.arguments(least, most) if isinstance(item, str)]
        if len(words) < len(self) - 1:
            raise Malformed(f"unexpected '(' in {shown(self.head)}", self.line)
        return words


Term: TypeAlias = Expression | str
"""A bracketed expression, or a single word."""


def shown(word: str) -> str:
    """A word from a file, fit for a one-line message."""
    return repr(word if len(word) <= 40 else word[:37] + "...")


def expressions(text: str) -> Iterator[Expression]:
    """Each outermost expression. An index joins the word before it: `X [0, 1]` is `X[0,1]`."""
    stack: list[Expression] = []
    line = 1
    for count, match in enumerate(_TOKEN.finditer(text)):
        token = match[0]
        if count - line > MAX_TOKENS:
            raise Malformed(f"the file has over {MAX_TOKENS:,} words and brackets, which is the limit", line)
        if token == "(":
            if len(stack) == MAX_DEPTH:
                raise Malformed(f"brackets nest over {MAX_DEPTH:,} deep, which is the limit", line)
            stack.append(Expression())
            stack[-1].line = line
        elif token == "\n":
            line += 1
        elif token[0] == ";":
            continue
        elif not stack:
            raise Malformed(f"unexpected {shown(token)} outside brackets", line)
        elif token == ")":
            done = stack.pop()
            if stack:
                stack[-1].append(done)
            else:
                yield done
        elif token[0] == "[" and stack[-1] and isinstance(word := stack[-1][-1], str) and "[" not in word:
            stack[-1][-1] = word + re.sub(r"(?<=\d) (?=\d)", ",", " ".join(token.split())).replace(" ", "")
        else:
            stack[-1].append(token)
    if stack:
        raise Malformed("this '(' is never closed", stack[0].line)
