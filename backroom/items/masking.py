"""Hides secrets in what is shown of an item, and keeps the mask out of edits."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote_plus

import msgspec

from backroom.errors import InvalidArguments
from backroom.settings import Settings

MASK = "••••••"

_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,256}:)([^\s/@]{1,1024})(?=@)")
# name=value and "name": "value", as in a query string, a repr, or JSON that does not parse.
_NAMED = re.compile(
    r"""((?<![\w-])([\w-]{1,60}+)(?:=["']?|["']: ?["']))(?:(?<=["'])[^"'\n]+|[^\s"'&?,;()]+)"""
)
_SHORTEST_ECHO, _MOST_ECHOES = 4, 600
_DEEPEST = 150
_MISSING = object()


@lru_cache(maxsize=4096)
def _is_secret(name: str, words: tuple[str, ...]) -> bool:
    return any(_bare(word) in _bare(name) for word in words if _bare(word))


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def plain_arguments(raw: bytes) -> Any:
    """As plain JSON, or as text if they are not JSON."""
    try:
        return msgspec.json.decode(raw)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return raw.decode(errors="backslashreplace")


class Mask:
    """Hides the values that the setting `mask` names, passwords in URLs, and echoes of both in any text."""

    def __init__(self, settings: Settings, *sources: Any) -> None:
        self._words = settings.mask
        found = {each for source in sources for each in self._secrets_in(source, False, 0)}
        found = {each for each in found if len(each) >= _SHORTEST_ECHO}
        # As they appear in a repr and in a URL.
        found |= {form for each in found for form in (repr(each)[1:-1], quote_plus(each, errors="replace"))}
        echoes = sorted(found, key=len, reverse=True)
        self._echoes = echoes[:_MOST_ECHOES]

    def __call__(self, value: Any, depth: int = 0) -> Any:
        """A copy of plain JSON or text with its secrets hidden."""
        if isinstance(value, str):
            for secret in self._echoes:
                value = value.replace(secret, MASK)
            return self._hide_in_text(value) if self._words else value
        if isinstance(value, dict | list) and depth > _DEEPEST:
            return MASK
        if isinstance(value, dict):
            return {
                name: MASK if each is not None and self._hides(name) else self(each, depth + 1)
                for name, each in value.items()
            }
        return [self(each, depth + 1) for each in value] if isinstance(value, list | tuple) else value

    def texts(self, record: Any) -> Any:
        """For Backroom's own records, whose field names say nothing about secrets."""
        if isinstance(record, dict):
            return {name: self.texts(each) for name, each in record.items()}
        return [self.texts(each) for each in record] if isinstance(record, list | tuple) else self(record)

    def restore(self, edits: Mapping[str, Any], old: Any) -> dict[str, Any]:
        """The edits with each untouched mask replaced by the value that it hides."""
        return dict(self._restore(dict(edits), old, self(old), ""))

    def _restore(self, new: Any, old: Any, shown: Any, path: str) -> Any:
        if not _has_mask(new):
            return new
        if new == shown:
            return old
        if isinstance(new, dict) and isinstance(shown, dict):
            return {
                name: self._restore(each, old.get(name), shown.get(name, _MISSING), f"{path}.{name}")
                for name, each in new.items()
            }
        # In a list that has changed, only an element that is recognisable gets its secret back.
        if isinstance(new, list) and isinstance(shown, list):
            moved = len(new) != len(shown) or sum(a != b for a, b in zip(new, shown, strict=True)) > 1
            if not moved:
                return [self._restore(*each, path) for each in zip(new, old, shown, strict=True)]
            if all(shown.count(each) == 1 for each in new if _has_mask(each)):
                return [old[shown.index(each)] if _has_mask(each) else each for each in new]
        raise InvalidArguments(
            f'The argument "{path.lstrip(".")}" holds the mask {MASK} in place of a value. '
            "Leave a masked value exactly as it was, or type all of its new value."
        )

    def _hide_in_text(self, text: str) -> str:
        if "=" in text or ":" in text:
            text = _URL_PASSWORD.sub(rf"\1{MASK}", text)
            text = _NAMED.sub(lambda found: found[1] + MASK if self._hides(found[2]) else found[0], text)
        return text

    def _hides(self, name: object) -> bool:
        return _is_secret(str(name)[:200], self._words)

    def _secrets_in(self, value: Any, secret: bool, depth: int) -> Iterator[str]:
        if isinstance(value, dict | list):
            if depth <= _DEEPEST:
                for name, each in value.items() if isinstance(value, dict) else (("", v) for v in value):
                    yield from self._secrets_in(each, secret or self._hides(name), depth + 1)
        elif secret and value is not None and not isinstance(value, bool):
            yield str(value)
        elif isinstance(value, str) and self._words:
            yield from (match[2] for match in _URL_PASSWORD.finditer(value))


def _has_mask(value: Any) -> bool:
    pending = [value]
    while pending:
        each = pending.pop()
        if isinstance(each, str) and MASK in each:
            return True
        if isinstance(each, dict | list):
            pending += each.values() if isinstance(each, dict) else each
    return False


def hide_in(text: str, settings: Settings, args: bytes, meta: Any) -> str:
    """For a text that is shown apart from its item, where nothing tells which words are secrets."""
    return str(Mask(settings, plain_arguments(args), meta)(text))
