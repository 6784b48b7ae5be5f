"""SIGINT handling: Ctrl-C ends a command without a traceback, whatever code is running."""

import atexit
import signal
import sys
import threading
from types import FrameType

RETRY_SECONDS = 0.05

_received_signals: list[int] = []


def install_handler() -> None:
    """Replace Python's default SIGINT handler. An ignored signal stays ignored."""
    _received_signals.clear()
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, _handle_interrupt)
        hook = sys.unraisablehook
        # An exception in a finaliser or a C callback is only printed, so it must be raised again.
        sys.unraisablehook = lambda error: _schedule_retry() if _received_signals else hook(error)


def finish_handling() -> bool:
    """Ignore SIGINT during interpreter shutdown, and return whether one was received."""
    if signal.getsignal(signal.SIGINT) is _handle_interrupt:
        for signal_number in (signal.SIGINT, signal.SIGALRM):
            atexit.register(signal.signal, signal_number, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_REAL, 0)
    return bool(_received_signals)


def _handle_interrupt(signal_number: int, frame: FrameType | None) -> None:
    """Defer the interrupt during an import, where a library may crash on it or swallow it."""
    _received_signals.append(signal_number)
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    if frame is None:
        raise KeyboardInterrupt
    _schedule_retry()


def _schedule_retry() -> None:
    signal.signal(signal.SIGALRM, _handle_interrupt)
    signal.setitimer(signal.ITIMER_REAL, RETRY_SECONDS)
