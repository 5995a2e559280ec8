"""Compile the kernels once, before any test process needs them."""

from noisegrad.engine import warm_up


def pytest_sessionstart():
    warm_up()
