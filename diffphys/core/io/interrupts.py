"""Ctrl-C at moments when it would do harm or be lost."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def _on_ctrl_c(react: Callable[[Callable[[], object]], None]) -> Iterator[None]:
    """`react` gets what would otherwise have been done."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda *arguments: react(lambda: handler(*arguments)))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Puts Ctrl-C off until the end, since it can leave xarray's lock held or be lost in h5py's clean-up."""
    received: list[Callable[[], object]] = []
    try:
        with _on_ctrl_c(received.append):
            yield
    finally:
        if received:
            received[0]()


def noting_interrupts(raised: list[KeyboardInterrupt]) -> contextlib.AbstractContextManager[None]:
    """Lists each Ctrl-C as it is raised, since Python drops one that falls in a finaliser."""

    def note(handle: Callable[[], object]) -> None:
        try:
            handle()
        except KeyboardInterrupt:
            raised.append(KeyboardInterrupt())
            raise

    return _on_ctrl_c(note)
