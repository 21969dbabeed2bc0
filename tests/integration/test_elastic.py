"""The elastic pool, on real actors that only wait."""

import os
import threading
import time
from contextlib import closing

import pytest
import ray
from ray.exceptions import RayActorError

from rayground.runtime.elastic import ElasticPool
from rayground_jobs.doctor import doctor


@ray.remote(num_cpus=0)
class Sleeper:
    def start(self):
        self.started = True

    def work(self, values, seconds):
        if values == ["poison"]:
            os._exit(1)
        time.sleep(seconds)
        return [(value, self.started) for value in values]


def test_it_grows_with_its_backlog_obeys_a_size_and_shrinks_when_idle(ray_cluster):
    def size_becomes(size):
        deadline = time.monotonic() + 60
        while (pool.count("idle", "busy"), pool.count("pending", "starting")) != (size, 0):
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def feed():
        while not fed.is_set():
            results.append(pool.spread(lambda actor, part: actor.work.remote(part, 0.1), list(range(7))))

    with closing(ElasticPool(Sleeper, (), 1, 3, window=1)) as pool:
        fed, results = threading.Event(), []
        (feeder := threading.Thread(target=feed, daemon=True)).start()
        size_becomes(3)
        for size in (1, 4):
            pool.pinned = size
            size_becomes(size)
        pool.pinned = None
        fed.set()
        feeder.join()
        size_becomes(1)
        assert results and all(each == [(value, True) for value in range(7)] for each in results)
        assert pool.replaced == 0

        with pytest.raises(RayActorError):
            pool.spread(lambda actor, part: actor.work.remote(part, 0), ["poison"])
        size_becomes(1)
        assert pool.replaced == 2  # Work is redone once, and not for ever.


def test_doctor_reads_and_writes_from_the_node_and_leaves_nothing(ray_cluster, tmp_path):
    (findings,) = doctor([tmp_path]).values()
    assert {check: finding.verdict for check, finding in findings.items()} == dict.fromkeys(
        ["versions", "LibreOffice", "fonts", "GPUs", f"storage {tmp_path}"], "ok"
    )
    assert not any(tmp_path.iterdir())
