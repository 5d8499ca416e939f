"""Joining and leaving a Ray cluster, with Ray's calls replaced so that nothing connects."""

from types import SimpleNamespace
from unittest import mock

import pytest
import ray
from ray._private.utils import check_version_info

import rlcore
from rlcore.distributed.cluster import RayActors
from tests.toys import Match


def test_a_cluster_of_another_version_is_one_line(monkeypatch):
    def init(*_, **__):
        check_version_info({"ray_version": "2.9.0", "python_version": "3.8.1"}, "this node")

    monkeypatch.setattr(ray, "init", init)
    with pytest.raises(rlcore.Error, match=r"^could not join .* Ray: 2.9.0 .* install .*here$"):
        rlcore.train("dqn", Match, steps=100, actors=1, ray="cluster.invalid:1", quiet=True)


def test_only_actors_that_have_begun_to_close_are_waited_for(monkeypatch, caplog):
    """A call is a name and the seconds that it needs."""
    waited = {}

    def wait(calls, num_returns, timeout):
        waited.update(dict.fromkeys((name for name, _ in calls), timeout))
        return None, [call for call in calls if call[1] > timeout]

    monkeypatch.setattr(ray, "wait", wait)
    actors = RayActors(SimpleNamespace(actors=3, replay=None), "cluster.invalid:1", 0)
    for close in [("slow", 6), ("hung", 99), ("behind a step", 99)]:
        actors._handles.append(handle := mock.Mock())
        handle.close.options().remote.return_value = close
    actors._calls[2].append(("collect", 99))
    actors.close()
    assert waited["slow"] > 6 > waited["behind a step"]
    assert caplog.messages == ["actor 1 has not closed after 30 s"]
