from coordination.experts import ExpertOptions
from coordination.experts._dispatch import Dispatcher


def run(calls, is_async=False, *, timeout=None, max_concurrent=None, on_error="raise"):
    """Each call's result through the dispatcher, or None where none came."""
    results = [None] * len(calls)
    dispatcher = Dispatcher(ExpertOptions(timeout, max_concurrent, on_error))
    dispatcher.run(range(len(calls)), lambda i: calls[i](), results.__setitem__, is_async=is_async)
    return results
