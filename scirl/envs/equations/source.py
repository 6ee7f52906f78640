"""Finds the equation's source in what a model wrote. Nothing here runs or compiles it."""

import re
import textwrap

_DEFINITION = re.compile(r"^[ \t]*def[ \t]+equation[ \t]*\(", re.MULTILINE)
_FENCED = re.compile(r"```[^\n`]*\n(.*?)(?:```|\Z)", re.DOTALL)
_TOP_LEVEL_CODE = re.compile(r"def \w|import \w|from [\w.]+ import |@\w|[A-Za-z_][\w, ]*=")
_CONTINUATION = re.compile(r"\s|$|[#)\]}]")


def fenced_equation(text: str) -> str | None:
    """The last code block that defines `equation`."""
    blocks = [block for block in _FENCED.findall(text) if _DEFINITION.search(block)]
    return textwrap.dedent(blocks[-1]).strip() if blocks else None


def equation_in_argument(text: str) -> str:
    """A tool's argument is code throughout, unless the model fenced it."""
    return fenced_equation(text) or textwrap.dedent(text).strip()


def equation_in_reply(text: str) -> str | None:
    """The last code block that defines `equation`, or else the last stretch of bare code that does."""
    if fenced := fenced_equation(text):
        return fenced
    stretches: list[list[str]] = [[]]
    for line in textwrap.dedent(text).splitlines():
        starts_code = _TOP_LEVEL_CODE.match(line) or (not stretches[-1] and _DEFINITION.match(line))
        if starts_code or (stretches[-1] and _CONTINUATION.match(line)):
            stretches[-1].append(line)
        else:
            stretches.append([])
    sources = [textwrap.dedent("\n".join(lines)).strip() for lines in stretches]
    return next((source for source in reversed(sources) if _DEFINITION.search(source)), None)
