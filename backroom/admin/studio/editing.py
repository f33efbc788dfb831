"""The form that edits a broken item's arguments: one field for each."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from backroom.admin.reading.cells import decode_json
from backroom.admin.studio import formats
from backroom.admin.studio.shown import Shown
from backroom.admin.studio.web import current_bg
from backroom.errors import InvalidArguments
from backroom.items.masking import MASK

_LONGEST = 20_000


@dataclass(frozen=True)
class Field:
    name: str
    text: str
    is_json: bool
    kind: Any
    too_long: bool

    @property
    def is_masked(self) -> bool:
        return MASK in self.text

    @property
    def hint(self) -> str:
        return "" if self.kind is Any else getattr(self.kind, "__name__", None) or str(self.kind)


def fields_of(shown: Shown) -> list[Field]:
    """No fields for a task that this code does not know, since nothing could check an edit."""
    task = current_bg().backend.catalog.tasks.get(shown.item.task)
    if task is None:
        return []
    names: list[str] = getattr(task.codec, "names", [])
    kinds: dict[str, Any] = getattr(task.codec, "types", dict)()
    given = dict.fromkeys(names, shown.args) if task.queue.foreign else shown.args
    return [_field(name, given if isinstance(given, dict) else {}, kinds.get(name, Any)) for name in names]


def _field(name: str, given: Mapping[str, Any], kind: Any) -> Field:
    value = given.get(name, "")
    is_json = not (isinstance(value, str) and value.isprintable())
    text = formats.as_json(value) if is_json else value
    return Field(name, formats.cut(text, _LONGEST), is_json, kind, len(text) > _LONGEST)


def edits_in(form: Mapping[str, str], fields: list[Field]) -> dict[str, Any]:
    """Only what was changed."""
    typed = [(each, form.get(f"arg.{each.name}", each.text).replace("\r\n", "\n")) for each in fields]
    return {each.name: _value(each, text) for each, text in typed if text != each.text and not each.too_long}


def _value(field: Field, text: str) -> Any:
    """Text needs no quotes where the parameter takes text. Anything else is read as JSON."""
    if not field.is_json and _takes(field.kind, text):
        return text
    try:
        return decode_json(text)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        if text.lstrip().startswith(("{", "[", '"')):
            raise InvalidArguments(f'The argument "{field.name}" is not valid JSON: {error}.') from None
        return text


def _takes(kind: Any, text: str) -> bool:
    with suppress(msgspec.ValidationError, TypeError):
        msgspec.convert(text, kind)
        return True
    return False
