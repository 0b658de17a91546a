"""How many threads a kernel may use."""

from contextvars import ContextVar

# Set by whoever calls the kernels; None means one thread for each usable core.
limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)
