"""Ctrl-C and SIGTERM as exceptions, held back while a training step is under way."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

_DEFAULTS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}


class Signals:
    def __init__(self) -> None:
        self.received: int | None = None
        self._holding = False

    @contextmanager
    def handled(self, wanted: bool) -> Iterator[None]:
        """Handlers that the program has set itself are left alone."""
        can = wanted and threading.current_thread() is threading.main_thread()
        ours = [n for n, default in _DEFAULTS.items() if can and signal.getsignal(n) == default]
        for number in ours:
            signal.signal(number, self._receive)
        try:
            yield
        finally:
            for number in ours:
                signal.signal(number, _DEFAULTS[number])

    @contextmanager
    def held(self) -> Iterator[None]:
        """In here a first signal only sets `received`. A second one stops at once."""
        self._holding = True
        try:
            yield
        finally:
            self._holding = False
        if self.received:
            self.stop()

    def stop(self) -> NoReturn:
        if self.received == signal.SIGINT:
            raise KeyboardInterrupt
        raise SystemExit(128 + signal.SIGTERM)

    def _receive(self, number: int, frame: Any) -> None:
        waits = self._holding and self.received is None
        self.received = number
        if not waits:
            self.stop()
