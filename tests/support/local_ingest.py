"""Ingests whose tasks run in this process, without Ray."""

import contextlib
from unittest import mock

from rayground import storage
from rayground.config import Config
from rayground.data.sources.discovery import discover
from rayground_jobs.ingest import ingest_inputs


def run_tasks(calls, workers):
    return (call() for call in calls)


def ingest_locally(sources, out, inputs=(), **settings):
    config = Config().updated({"ingest": {"workers": 1, **settings}})
    inputs = [*inputs, *discover(storage.several(sources), config.ingest, storage.locate(out))]
    with (
        mock.patch("rayground.data.ingest.results_of", run_tasks),
        mock.patch("rayground.runtime.cluster.connect", contextlib.nullcontext),
    ):
        return ingest_inputs(inputs, out, config)


def read_report(out):
    return {row["input"].rpartition("/")[2]: row for row in storage.read_json(out / "ingest-report.json")}
