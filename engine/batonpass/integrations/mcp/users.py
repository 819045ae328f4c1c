"""The sessions of a connection whose headers depend on the user. All run in one event loop."""

from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial

from batonpass.integrations.headers import Headers
from batonpass.integrations.mcp.session import Session
from batonpass.integrations.mcp.transports import over_http

MAX_IDLE = 100


class UserSessions:
    """One for each conversation and set of headers, since two users may have equal headers."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._sessions = OrderedDict[Hashable, Session]()  # the least recently used first
        self._calls: Counter[Hashable] = Counter()

    @contextmanager
    def use(self, main: Session, conversation: str | None, headers: Headers) -> Iterator[Session]:
        key = (conversation, frozenset(headers.items()))
        if key not in self._sessions:
            self._sessions[key] = main.beside(partial(over_http, self._url, headers), headers)
        self._sessions.move_to_end(key)
        self._calls[key] += 1
        try:
            yield self._sessions[key]
        finally:
            self._calls -= Counter([key])
            idle = [other for other in self._sessions if other not in self._calls]
            for oldest in idle[:-MAX_IDLE]:
                self._sessions.pop(oldest).close()

    def forget(self) -> None:
        """Drop the sessions, once their event loop has ended."""
        self._sessions.clear()
