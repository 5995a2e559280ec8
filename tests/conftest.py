"""What every test process needs before its first test."""

import signal

from noisegrad.engine import warm_up


def pytest_sessionstart():
    # A job that a shell starts in the background ignores Ctrl-C, and so would the processes that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    warm_up()
