"""A data set to a labelled one: annotator, teachers, judge and selection, each a resumable stage on Ray Data.

Stages run one after another, so one GPU is enough for any number of models.
"""

import copy
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from upath import UPath

from rayground import storage
from rayground.config import Config, Role
from rayground.data.dataset import FORMAT_VERSION, MANIFEST, SPLITS, STAGING, Chunk, Dataset
from rayground.data.provenance import list_pinned_occurrences, write_provenance
from rayground.errors import UserError
from rayground.judging.cache import digest
from rayground.judging.consulted import Consulted
from rayground.judging.judge import Judge
from rayground.judging.ledger import Ledger, SharedLedger
from rayground.labelling.annotator import Annotator
from rayground.labelling.selection import selector_table
from rayground.labelling.stages import Stages, file_of, staged
from rayground.labelling.teacher import Teacher
from rayground.runtime import cluster
from rayground.runtime.actors import Workers, each_on_actors
from rayground.runtime.progress import Progress
from rayground.runtime.tasks import results_of

REPORT = "label-report.json"


class Labelling:
    def __init__(self, source: Dataset, out: UPath, config: Config) -> None:
        if not config.teachers:
            raise UserError("no teacher is named; give --teacher MODEL=FORMAT, or list teachers in the recipe")
        self._source, self._out, self._config = source, out, config
        self._chunks = [chunk for split in SPLITS for chunk in source.chunks(split)]
        ledger, listing = Ledger("", config.judge), config.annotator.model  # Each stage gets its own when it starts.
        self._annotator = Annotator(listing, config, ledger) if listing else None
        self._teachers = {role.title: Teacher(role, config, ledger) for role in config.teachers}
        self._judge = Judge(config, ledger)

        # A folder is named after all that went into it, so that results of other settings are never picked up.
        settings, staging = config.label, out / STAGING
        items = digest(source.fingerprint(), self._annotator and self._annotator.identity, settings.keep_existing)
        answers = {name: digest(items, teacher.identity) for name, teacher in self._teachers.items()}
        scores = digest(list(answers.items()), settings.postprocessings, self._judge.identity)
        folders = {name: staging / folder for name, folder in answers.items()}
        self._stages = Stages(settings, staging / items if listing else None, folders, staging / scores)
        self._identity = digest(scores, settings.model_dump())

    def finished(self) -> dict[str, Any] | None:
        """The report, if this very labelling is there already."""
        out = self._out
        if (out / MANIFEST).exists():
            if Dataset(out).manifest.get("labelling") != self._identity:
                raise UserError(f"{out} holds a data set with other labels; choose a new folder")
            return dict(storage.read_json(out / REPORT))
        return None

    def run(self) -> dict[str, Any]:
        config, stages, calls = self._config, self._stages, dict[str, int]()
        report: dict[str, Any] = {"images": self._source.count("images"), "calls": calls, "teachers": {}}
        if self._annotator and stages.annotations:
            lists, calls["annotator"] = self._stage(
                "annotator", self._annotator, config.annotator, stages.annotate, stages.annotations
            )
            report["annotation_failures"] = sum(not items for items in lists)
        for role, (name, teacher) in zip(config.teachers, self._teachers.items(), strict=True):
            answers, calls[name] = self._stage("teacher", teacher, role, stages.teach, stages.answers[name])
            report["teachers"][name] = {"failed_candidates": sum(not answer for answer in answers)}
        flat, calls["judge"] = self._stage("judge", self._judge, config.judge, stages.judge, stages.scores)

        ways = config.label.postprocessings
        scores = np.array(flat, dtype=float).reshape(-1, len(self._teachers), len(ways))
        table, best_single = selector_table(scores, list(self._teachers), ways)
        only = best_single if config.label.selector == "top1" else None
        writes = [
            partial(stages.write, list(chunks), self._out / name, only)
            for name, chunks in groupby(self._chunks, key=lambda chunk: chunk.file.name)
        ]
        written = sorted(results_of(writes, cluster.cores()), key=lambda pair: pair[0]["file"])
        report |= {"items": len(scores), "labels": sum(count for _, count in written)}
        report |= {"judge_failures": int(np.isnan(scores).sum()), "selectors": table, "best_single": best_single}
        storage.write_json(self._out / REPORT, report)
        manifest = {**self._source.manifest, "format_version": FORMAT_VERSION, "labelling": self._identity}
        # Pinned, so that a later ingest into the labelled data set cannot replace the teachers' labels.
        states = manifest.get("input_states", {})
        manifest["input_states"] = {key: state | {"has_pinned_rows": True} for key, state in states.items()}
        manifest["shards"] = [shard for shard, _ in written]
        manifest["provenance"] = write_provenance(self._out, list_pinned_occurrences(self._source))
        storage.write_json(self._out / MANIFEST, manifest)
        storage.remove(self._out / STAGING)
        return report

    def _stage(
        self, name: str, model: Consulted, role: Role, work: Callable[[Any, Chunk], list[Any]], folder: UPath
    ) -> tuple[list[Any], int]:
        """All replies in the order of the chunks, and the calls that they took."""
        present = {file.name for file in folder.glob("*.json")}
        done = [chunk for chunk in self._chunks if file_of(folder, chunk).name in present]
        waiting = [chunk for chunk in self._chunks if file_of(folder, chunk).name not in present]
        model = copy.copy(model)  # Its ledger is a process, which ends with this copy.
        model.ledger = SharedLedger(name, role, sum(staged(folder, chunk)["calls"] for chunk in done))

        def stage_chunk(chunk: Chunk) -> None:
            before, replies = model.counts["calls"], work(model, chunk)
            storage.write_json(file_of(folder, chunk), {"replies": replies, "calls": model.counts["calls"] - before})

        with Progress(name, len(self._chunks), len(done)) as progress:
            for _ in each_on_actors(stage_chunk, waiting, Workers.of(model.spec, role.actors, self._config)):
                progress.advance(1)
        folder.fs.invalidate_cache()
        results = [staged(folder, chunk) for chunk in self._chunks]
        return [reply for result in results for reply in result["replies"]], sum(each["calls"] for each in results)
