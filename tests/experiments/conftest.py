import pickle

import cloudpickle
import pytest

from rlcore.experiments import running
from rlcore.experiments.job_runner import JobRunner


class InThisProcess:
    """A backend that waits for no imports, for the tests that are not about processes."""

    def __init__(self, slots, arguments):
        self.slots, self.run, self.waiting = slots, JobRunner(arguments, ()), []

    def submit(self, job):
        self.waiting.append(job)

    def poll(self, timeout, on_progress):
        job = self.waiting.pop(0)
        reply = self.run(job, lambda progress: on_progress(job, progress))
        return [(job, pickle.loads(cloudpickle.dumps(reply)))]

    def close(self):
        pass


@pytest.fixture
def here(monkeypatch):
    monkeypatch.setattr(running, "Processes", InThisProcess)
