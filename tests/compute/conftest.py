import pytest

from rlcore import _core


@pytest.fixture
def both_ways(monkeypatch):
    """Calls a function with capture on and off, and sees that the named part ran only first."""

    def run(function, owner=_core, name="Program"):
        results, calls, original = [], [], getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *args, **named: calls.append(setting) or original(*args, **named)
        )
        for setting in ("on", "off"):
            monkeypatch.setenv("RLCORE_KERNELS", setting)
            results.append(function())
        assert set(calls) == {"on"}
        return results

    return run
