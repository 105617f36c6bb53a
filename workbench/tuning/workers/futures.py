"""Futures whose work is not handed to a thread at once."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

T = TypeVar("T")


def fulfil(future: Future[T], work: Callable[[], T]) -> None:
    """As an executor does, unless the future has been cancelled."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)


def submit_after(earlier: Future[Any], executor: Executor, work: Callable[[], T]) -> Future[T]:
    """It is cancelled if the executor shuts down first."""
    future: Future[T] = Future()

    def submit(_: object) -> None:
        try:
            executor.submit(fulfil, future, work).add_done_callback(lambda _: future.cancel())
        except RuntimeError:
            future.cancel()

    earlier.add_done_callback(submit)
    return future
