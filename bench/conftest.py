"""Runs rlcore and each peer in turn on the same work, and prints the ratios at the end."""

import importlib.util
from collections import defaultdict

import pytest

_results = defaultdict(dict)
_notes = []


@pytest.fixture
def race(benchmark):
    """Times one entrant: `race(work, entrant, function, units)` records `units` per call.

    The entrant "rlcore" is what the others of that work are compared with.
    """

    def time(work, entrant, function, units=1, rounds=15, calls=1, setup=None):
        benchmark.group = work
        benchmark.pedantic(function, setup=setup, rounds=rounds, iterations=calls, warmup_rounds=1)
        _results[work][entrant] = units / benchmark.stats.stats.median

    return time


@pytest.fixture
def peer():
    """Imports a peer's module, or records it as missing from `work` and skips."""

    def load(work, entrant, module):
        if importlib.util.find_spec(module.partition(".")[0]) is None:
            _results[work][entrant] = None
            pytest.skip(f"{module} is missing")
        return importlib.import_module(module)

    return load


@pytest.fixture
def note():
    """Adds a line to the summary, for a figure that is not a rate."""
    return _notes.append


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("median rates, and how many times faster rlcore is")
    for work, rates in _results.items():
        terminalreporter.line(work)
        ours = rates.get("rlcore")
        for entrant, rate in rates.items():
            shown = "missing" if rate is None else f"{rate:,.0f}/s"
            ratio = f"{ours / rate:10,.2f}x" if ours and rate and entrant != "rlcore" else ""
            terminalreporter.line(f"  {entrant:34}{shown:>16}{ratio}")
    for line in _notes:
        terminalreporter.line(line)
