"""The benchmark's way of telling device time from host time, on a simulated clock."""

import pytest

from benchmarks import measure
from benchmarks.case import Stream

LAUNCH = 0.0001
OCCUPATION = 0.005


class Simulation:
    """A host that queues work, and a device that runs it in order."""

    def __init__(self):
        self.host = self.device = 0.0

    def perf_counter(self):
        return self.host

    def queue(self, host_seconds, device_seconds):
        self.host += host_seconds
        self.device = max(self.device, self.host) + device_seconds

    def wait(self):
        self.host = max(self.host, self.device)


@pytest.fixture
def queued_seconds(monkeypatch):
    simulation = Simulation()
    monkeypatch.setattr(measure, "time", simulation)
    stream = Stream(lambda: simulation.queue(LAUNCH, OCCUPATION), simulation.wait)
    return lambda *cost: measure._queued_seconds(lambda: simulation.queue(*cost), stream)


@pytest.mark.parametrize("host_seconds", [0, 0.003, 0.01, 0.05])
@pytest.mark.parametrize("device_seconds", [0.0002, 0.03])
def test_only_the_devices_time_counts(queued_seconds, host_seconds, device_seconds):
    assert queued_seconds(host_seconds, device_seconds) == pytest.approx(device_seconds)


def test_a_host_slower_than_every_backlog_gives_no_figure(queued_seconds):
    with pytest.raises(RuntimeError, match="cannot get ahead"):
        queued_seconds(1, 0.0002)
