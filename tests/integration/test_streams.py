"""The order in which training reads its data, mixtures, and sources that are read in place."""

import dataclasses
import json
import time
from collections import Counter

import pytest
import ray.data

from rayground import storage
from rayground.config import Config
from rayground.data import stream
from rayground.data.generated import generate_slide
from rayground.data.mixture import Mixture
from rayground.errors import UserError
from rayground.models.answer_format import AnswerFormat
from rayground.runtime import tasks
from rayground_jobs.ingest import ingest
from rayground_jobs.train import grpo, sft
from tests.support import uground

QUICK = Config().updated({"engine": {"name": "torch", "max_tokens": 4}, "sft": {"steps": 2}, "wandb.mode": "disabled"})


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """200 rows with points only, one of them corrupt."""
    folder = tmp_path_factory.mktemp("uground")
    for shard in range(2):
        rows = [uground.row_of(generate_slide(5, shard, page), boxes=False) for page in range(100)]
        rows[3]["image"] = rows[3]["image"] if shard else b"junk"
        uground.write_shard(folder / f"shard_{shard:04d}.parquet", rows, 30)
    return folder


def test_a_stream_can_start_at_any_row(slides, monkeypatch):
    monkeypatch.setattr(stream, "WINDOW_CHUNKS", 2)
    monkeypatch.setattr(stream, "PLANNED_WINDOWS", 3)
    whole = [record.id for record in stream.records(slides, "train", 3, 0, 100)]
    assert sorted(whole[:40]) == sorted(whole[40:80]) == sorted(record.id for record in slides.records("train"))
    assert whole[:40] != whole[40:80]
    for start in (13, 40, 79):
        assert [record.id for record in stream.records(slides, "train", 3, start, 100)] == whole[start:]
    assert [record.id for record in stream.records(slides, "train", 4, 0, 40)] != whole[:40]


def test_a_stream_that_waits_for_its_reader_neither_spins_nor_gives_up(slides, monkeypatch):
    class Rounds(tasks.ExecutionCallback):
        count = 0

        def on_execution_step(self, executor):
            Rounds.count += 1

    context = ray.data.DataContext.get_current()
    monkeypatch.setattr(context, "custom_execution_callback_classes", [Rounds])
    monkeypatch.setattr(context, "execution_no_progress_timeout_s", 0.5)
    monkeypatch.setattr(tasks, "READ_AHEAD_BYTES", 2**20)
    records = stream.records(slides, "train", 0, 0, 800)
    next(records)
    before = Rounds.count
    time.sleep(4)
    assert 0 < Rounds.count - before < 100
    assert len(list(records)) == 799
    assert context.custom_execution_callback_classes == [Rounds]


def test_under_a_cap_every_item_gets_its_turn(slides):
    visits = list(stream.records(slides, "train", 0, 0, 4 * 40, items_per_image=2))
    assert {len(record.items) for record in visits} == {2}
    assert len({(record.id, item) for record in visits for item in record.items}) == slides.count("items", "train")


def test_sources_mix_by_weight_and_resume(slides, shards):
    mixture = Mixture([f"{slides.path}=1", f"{shards}=3"])
    whole = list(mixture.training(0, 0, 80, None))
    assert Counter(record.source.startswith("shard") for record in whole[:40]) == {True: 30, False: 10}
    assert list(mixture.training(0, 33, 80, None)) == whole[33:]
    with pytest.raises(UserError, match="every data source or to none"):
        Mixture([f"{slides.path}=1", shards])


def test_shards_read_in_place_give_what_ingest_gives(ray_cluster, shards, tmp_path):
    (source,) = Mixture([shards]).sources
    sizes = {split: stream.size_of(source, split) for split in ("train", "validation", "test")}
    assert sizes == {"train": 196, "validation": 2, "test": 2}
    streamed = [record for split, size in sizes.items() for record in stream.records(source, split, 0, 0, size)]
    ingested = {dataclasses.replace(record, split=None) for record in ingest(shards, tmp_path).records()}
    assert {record for record in streamed if record.items} == ingested
    assert len(ingested) == 199


def test_points_and_captions_train_a_model_that_only_points(ray_cluster, shards, tmp_path):
    (tmp_path / "a.png").write_bytes(generate_slide(1, 1, 1).image)
    turns = [{"from": "human", "value": "<image>\nWhat is it?"}, {"from": "gpt", "value": "some charts"}]
    (tmp_path / "captions.json").write_text(json.dumps([{"image": "a.png", "conversations": turns}]))
    captions = ingest(tmp_path / "captions.json", tmp_path / "captions")
    summary = sft("tiny", [f"{shards}=1", f"{captions.path}=1"], tmp_path / "run", QUICK)["sft"]
    assert (summary["mean_iou"], summary["split"]) == (None, "test")
    assert not AnswerFormat.load(tmp_path / "run/model").boxes
    assert not list((tmp_path / "run").rglob("*.parquet"))
    assert len(storage.read_lines(tmp_path / "run/metrics.jsonl")) == 2
    with pytest.raises(UserError, match="against boxes"):
        grpo(tmp_path / "run/model", shards, tmp_path / "grpo", QUICK)
