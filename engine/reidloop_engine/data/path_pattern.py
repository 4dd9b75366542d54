"""A path pattern, such as `{camera}/{person}/*`: it says which part of a path is what."""

import posixpath
import re
import unicodedata

from reidloop_engine.data.listing import is_image
from reidloop_engine.errors import DataError

FIELDS = ("split", "person", "camera", "track")
MAX_LENGTH = 300
WILDCARD = r"(\{[^{}]*\}|\*+)"


class PatternError(DataError):
    def __init__(self, text: str, cause: str) -> None:
        super().__init__(
            f"The pattern {text[:MAX_LENGTH]!r} {cause}. A pattern looks like {{camera}}/{{person}}/*, "
            "and may hold {split}, {person}, {camera}, {track} and *."
        )


class PathPattern:
    """It describes the end of a path, so the folders that wrap a site need not be named."""

    def __init__(self, text: str) -> None:
        self.text = text = unicodedata.normalize("NFC", text)  # as paths are
        *folders, name = re.split(r"[/\\]+", text.strip().removeprefix("./").lstrip("/\\"))
        self.fields = re.findall(r"\{([^{}]*)\}", text)
        if cause := self._fault(name):
            raise PatternError(text, cause)
        self.levels = [_compile(folder) for folder in folders]
        self._has_suffix = is_image(name) or name.endswith(".*")
        self._name = _compile(name or "*")

    def _fault(self, name: str) -> str | None:
        if len(self.text) > MAX_LENGTH or any(character < " " for character in self.text):
            return f"has a control character, or more than {MAX_LENGTH} characters"
        if unknown := [field for field in self.fields if field not in FIELDS]:
            return f"has the unknown field {{{unknown[0]}}}"
        if len(set(self.fields)) < len(self.fields):
            return "has a field twice"
        if re.search("[{}]", re.sub(WILDCARD, "", self.text)):
            return "has a brace that is not closed"
        if re.search(r"[}*]\{|\}\*", self.text):
            return "does not say where one of its fields ends"
        if "**" in self.text:
            return "has **, where each folder needs a * of its own"
        if re.fullmatch(r"\{\w+\}", name):
            return f"ends in {name}: write {name}/* for a folder, or {name}.* for a file's name"
        return None

    def read_folder(self, parts: list[str]) -> dict[str, str] | None:
        if len(parts) < len(self.levels):
            return None
        fields: dict[str, str] = {}
        for level, part in zip(reversed(self.levels), reversed(parts), strict=False):
            if (match := level.fullmatch(part)) is None:
                return None
            fields |= match.groupdict()
        return fields

    def read_name(self, name: str) -> dict[str, str] | None:
        match = self._name.fullmatch(name if self._has_suffix else posixpath.splitext(name)[0])
        return match and match.groupdict()

    def unnamed_levels(self, depth: int) -> list[int]:
        """The folder levels of a path that give no field."""
        wrapping = depth - len(self.levels)
        return [at for at in range(depth) if at < wrapping or not self.levels[at - wrapping].groups]


def _compile(segment: str) -> re.Pattern[str]:
    """Each wildcard ends at the first place where it can, and for good, so matching never backtracks far."""
    first, *rest = re.split(WILDCARD, segment)
    expression = re.escape(first)
    for at in range(0, len(rest), 2):
        wildcard = ".*?" if rest[at] == "*" else f"(?P<{rest[at][1:-1]}>.+?)"
        step = wildcard + re.escape(rest[at + 1])
        expression += f"(?>{step})" if at + 2 < len(rest) else step
    return re.compile(expression, re.IGNORECASE | re.DOTALL)
