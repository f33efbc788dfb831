"""Lets several sessions commit and roll back, each for itself, inside the item's one transaction.

The transaction is a stack of stretches, and one begins whenever another session takes its turn. Rolling
back to a stretch undoes all later ones, so each knows who wrote in it, and a loss never goes unnoticed.
"""

import itertools
import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from backroom.execution.transaction import Transaction

_COMMITTED = object()


@dataclass(eq=False)
class Stretch:
    session: object | None
    """Who may still roll it back."""
    held: bool = False
    """It stands for a savepoint that the handler asked for, and has not ended."""
    savepoint: str | None = None
    authors: set[object] = field(default_factory=set)


class Stretches:
    def __init__(self, transaction: "Transaction") -> None:
        # Weak, so that a transaction is freed without the garbage collector.
        self._transaction: Transaction = weakref.proxy(transaction)
        self.stack: list[Stretch] = []
        self.lost_writes = False
        """A rollback could not be kept to its own writes, so the attempt must not commit."""

    def clear(self) -> None:
        self.stack.clear()
        self.lost_writes = False

    def note_write(self, author: object) -> None:
        """Before a write that no session can roll back by itself."""
        self._tidy()
        if self.stack and self.stack[-1].session is not None:
            self.stack.append(Stretch(None))
        if self.stack:
            self.stack[-1].authors.add(author)

    def note_statement(self, session: object, *, writes: bool) -> None:
        """Before each statement of a session. A read needs a savepoint too, because it can fail."""
        if self._transaction.has_failed:
            return
        if not self.stack or self.stack[-1].session is not session:
            self._tidy()
        if not self.stack or self.stack[-1].session is not session:
            first = self._first_write(session)
            if first is not None and self.authors_from(first) != {session}:
                # It can no longer roll back alone, so more savepoints would only pile up.
                if writes:
                    self.note_write(session)
                return
            self._push(Stretch(session))
        if writes:
            self.stack[-1].authors.add(session)

    def commit(self, session: object) -> None:
        for stretch in self.stack:
            if stretch.session is session:
                stretch.session, stretch.held = None, False
            if session in stretch.authors:
                stretch.authors = stretch.authors - {session} | {_COMMITTED}
        self._tidy()

    def roll_back(self, session: object) -> None:
        for stretch in self.stack:
            stretch.held &= stretch.session is not session
        first = self._first_write(session)
        if first is not None:
            self.lost_writes |= first.session is not session or self.authors_from(first) != {session}
            self.undo(first)
        elif self.stack and self.stack[-1].session is session:
            self.undo(self.stack[-1])
        self.commit(session)

    def hold(self, session: object | None) -> Stretch:
        self._tidy()
        return self._push(Stretch(session, held=True))

    def release(self, stretch: Stretch) -> None:
        """The savepoint itself stays until it is the last, because releasing it would end later ones."""
        stretch.held = False
        self._tidy()

    def undo(self, stretch: Stretch) -> None:
        stretch.held = False
        if stretch.savepoint is None or stretch not in self.stack:
            return
        index = self.stack.index(stretch)
        later, self.stack = self.stack[index:], self.stack[:index]
        self._transaction.run(f"ROLLBACK TO SAVEPOINT {stretch.savepoint}")
        self._transaction.run(f"RELEASE SAVEPOINT {stretch.savepoint}")
        for each in later:
            if each.held:
                each.authors = set()
                self._push(each)

    def authors_from(self, stretch: Stretch) -> set[object]:
        later = itertools.dropwhile(lambda each: each is not stretch, self.stack)
        return {author for each in later for author in each.authors}

    def _first_write(self, session: object) -> Stretch | None:
        return next((each for each in self.stack if session in each.authors), None)

    def _push(self, stretch: Stretch) -> Stretch:
        if not self._transaction.has_failed:
            stretch.savepoint = f"stretch_{len(self.stack)}"
            self._transaction.run(f"SAVEPOINT {stretch.savepoint}")
            self._transaction.savepoints += 1
        self.stack.append(stretch)
        return stretch

    def _tidy(self) -> None:
        """Dissolve the last stretches while nobody could need to roll back to them."""
        while self.stack and not (last := self.stack[-1]).held and not self._transaction.has_failed:
            before = self.stack[-2] if len(self.stack) > 1 else Stretch(None)
            dissolves = not last.authors or before.session is last.session
            if last.savepoint and (dissolves or last.session is None):
                self._transaction.run(f"RELEASE SAVEPOINT {last.savepoint}")
                last.savepoint = None
            if not dissolves:
                return
            before.authors |= self.stack.pop().authors
