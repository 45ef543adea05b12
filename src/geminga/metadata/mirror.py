"""A watched, decoded copy of the values under one prefix."""

import logging
from bisect import bisect_left
from collections.abc import Callable
from contextlib import aclosing
from typing import Generic, NamedTuple, TypeVar

from geminga.metadata.store import IMPOSSIBLE, Change, HistoryCompactedError, MetadataStore
from geminga.metadata.values import DamagedValueError, UnreadableValueError, decode
from geminga.runtime.tasks import Tasks, until_available

log = logging.getLogger(__name__)

T = TypeVar("T")

ABSENCES_REMEMBERED_MAX = 1000


class _Sighting(NamedTuple):
    state: Change
    as_of: int  # The key was in that state when the store was at this revision.


class Mirror(Generic[T]):
    """Keys are named without the prefix. While the store is away, the last values stay."""

    def __init__(
        self, store: MetadataStore, prefix: str, kind: type[T], *, skip_damaged: bool = False
    ) -> None:
        self.values: dict[str, T] = {}
        self.revisions: dict[str, int] = {}
        self._store = store
        self._prefix = prefix
        self._kind = kind
        self._skip_damaged = skip_damaged
        self._callbacks: list[Callable[[list[str]], None]] = []
        self._tasks = Tasks()
        # Reads overtake the watch. Every key is known as of `_as_of` at least, and those in
        # `_ahead` as of a later revision; older news is ignored, so no key goes backwards.
        self._as_of = 0
        self._ahead: dict[str, int] = {}
        self._unreadable: dict[str, str] = {}

    async def start(self) -> None:
        await self.refresh()
        self._tasks.spawn(self._follow())

    async def close(self) -> None:
        await self._tasks.close()

    def subscribe(self, callback: Callable[[list[str]], None]) -> None:
        """The callback gets the names that changed, once `values` is up to date."""
        self._callbacks.append(callback)

    async def refresh(self, name: str | None = None) -> None:
        """Brings one key, or all, up to the present. Raises if such a value is unreadable."""
        if name is None or len(self._ahead) > len(self.values) + ABSENCES_REMEMBERED_MAX:
            await self._read_all()
        else:
            key = self._prefix + name
            record, revision = await self._store.get_with_revision(key)
            state = Change(*record) if record else Change(key, None, revision)
            self._apply([_Sighting(state, revision)], self._as_of)
        for unreadable, reason in self._unreadable.items():
            if name in (None, unreadable):
                raise UnreadableValueError(reason)

    async def _follow(self) -> None:
        while True:
            try:
                async with aclosing(self._store.watch(self._prefix, self._as_of)) as watch:
                    async for changes in watch:
                        sightings = [_Sighting(change, change.revision) for change in changes]
                        self._apply(sightings, changes[-1].revision)
            except HistoryCompactedError:
                await until_available(self._read_all)

    async def _read_all(self) -> None:
        known_before = max(self._as_of, max(self._ahead.values(), default=0))
        pages = [page async for page in self._store.pages(self._prefix)]
        if pages[0].revision < known_before:
            log.warning("the metadata store was rolled back: reading %s afresh", self._prefix)
            self._as_of, self._ahead = 0, {}
            # A revision may now stand for another value than the one we saw.
            self.revisions.update(dict.fromkeys(self.revisions, IMPOSSIBLE))
        sightings = {
            record.key: _Sighting(Change(*record), page.revision)
            for page in pages
            for record in page.records
        }
        page_ends = [page.records[-1].key for page in pages[:-1]]
        for name in (*self.values, *self._unreadable):
            if (key := self._prefix + name) not in sightings:
                revision = pages[bisect_left(page_ends, key)].revision
                sightings[key] = _Sighting(Change(key, None, revision), revision)
        self._apply(list(sightings.values()), pages[0].revision)

    def _apply(self, sightings: list[_Sighting], all_as_of: int) -> None:
        changed: dict[str, None] = {}
        for state, as_of in sightings:
            name = state.key.removeprefix(self._prefix)
            if as_of <= self._ahead.get(name, self._as_of):
                continue
            if as_of > all_as_of:
                self._ahead[name] = as_of
            if self._set(name, state):
                changed[name] = None
        if all_as_of > self._as_of:
            self._as_of = all_as_of
            self._ahead = {name: at for name, at in self._ahead.items() if at > all_as_of}
        if changed:
            self._announce(list(changed))

    def _set(self, name: str, state: Change) -> bool:
        """Returns whether anything changed. An unreadable value leaves the last good one."""
        self._unreadable.pop(name, None)
        if state.value is None:
            self.values.pop(name, None)
            return self.revisions.pop(name, None) is not None
        if self.revisions.get(name) == state.revision:
            return False
        try:
            self.values[name] = decode(state, self._kind)
        except UnreadableValueError as error:
            log.warning("%s", error)
            if not (self._skip_damaged and isinstance(error, DamagedValueError)):
                self._unreadable[name] = str(error)
            return False
        self.revisions[name] = state.revision
        return True

    def _announce(self, names: list[str]) -> None:
        for callback in self._callbacks:
            try:
                callback(names)
            except Exception:  # One subscriber's bug must not stop the copy for the others.
                log.exception("internal error after a change under %s", self._prefix)
