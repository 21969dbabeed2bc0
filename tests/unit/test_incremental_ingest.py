"""Several ingests into one data set, without Ray."""

import itertools
import random
import tarfile
from pathlib import Path
from unittest import mock

import pytest

from rayground import storage
from rayground.config import Config
from rayground.data import layout
from rayground.data.dataset import Dataset, list_files
from rayground.data.records import Item
from rayground.data.sources.base import Input
from rayground.data.sources.discovery import discover
from rayground.data.trained_groups import build_group_record, find_recorded_groups
from rayground.errors import UserError
from rayground.geometry import Point
from rayground.runtime import lease
from rayground_jobs.label import label
from tests.support.local_ingest import ingest_locally, read_report
from tests.support.text_decks import build_input, build_records, generate_slides

IMAGES = {name: build_records(name, [[name]])[0].image for name in "abcdefgh"}


def write_images(directory, names):
    for name in names:
        (directory / f"{name}.png").write_bytes(IMAGES[name])


def write_labels(path, *rows):
    """A row is the image's name without its suffix, the description, and optionally the group and the split."""
    lines = (",".join([f"{name}.png", "5,5", *fields]) for name, *fields in map(str.split, rows))
    path.write_text("\n".join(["image,x,y,description,group,split", *lines]))
    return path


def list_descriptions(dataset):
    return {record.source[0]: sorted(item.description for item in record.items) for record in dataset.records()}


@pytest.fixture
def format_1(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "integration/format-1.tar.gz") as archive:
        archive.extractall(tmp_path, [member for member in archive if member.name.startswith("data")], filter="data")
    return Dataset(tmp_path / "data")


def test_a_grown_source_keeps_its_splits_in_a_new_directory(tmp_path):
    inputs = [build_input(f"deck {index}", generate_slides(index, 2)[:1]) for index in range(47)]
    before, after = (
        {record.group: record.split for record in ingest_locally([], tmp_path / str(count), inputs[:count]).labels()}
        for count in (35, 47)
    )
    assert before.items() < after.items()


def test_a_filled_split_is_recorded_and_each_input_keeps_its_shares(tmp_path):
    inputs = [build_input(f"deck {index}", generate_slides(index, 2)[:1]) for index in range(6)]
    dataset = ingest_locally([], tmp_path, inputs[:3])
    before = {record.group: record.split for record in dataset.labels()}
    assert sorted(before.values()) == ["test", "train", "validation"]
    assert {(before[group], split) for split, (group,) in dataset.manifest["filled_splits"].items()} == {
        ("test", "test"),
        ("validation", "validation"),
    }
    dataset = ingest_locally([], tmp_path, inputs[3:], test_share=1, validation_share=0)
    after = {record.group: record.split for record in dataset.labels()}
    assert after == before | {f"deck {index}": "test" for index in range(3, 6)}


def test_later_labels_for_a_stored_image_arrive(tmp_path):
    write_images(tmp_path, "ab")
    ingest_locally(write_labels(tmp_path / "1.csv", "a first", "b other"), tmp_path / "data")
    dataset = ingest_locally(write_labels(tmp_path / "2.csv", "a second", "a first"), tmp_path / "data")
    assert list_descriptions(dataset) == {"a": ["first", "second"], "b": ["other"]}


def test_a_row_arrives_once_its_image_does_and_stored_rows_outlive_their_files(tmp_path):
    write_images(tmp_path, "a")
    labels = write_labels(tmp_path / "labels.csv", "a first", "b late")
    before = ingest_locally(labels, tmp_path / "data")
    assert ingest_locally(labels, tmp_path / "data").manifest == before.manifest
    assert read_report(tmp_path / "data")["labels.csv"]["status"] == "already ingested"
    (tmp_path / "a.png").unlink()
    write_images(tmp_path, "b")
    assert list_descriptions(ingest_locally(labels, tmp_path / "data")) == {"a": ["first"], "b": ["late"]}


def test_a_corrected_file_replaces_only_its_own_rows(tmp_path):
    write_images(tmp_path, "abcd")
    out, labels = tmp_path / "data", write_labels(tmp_path / "1.csv", "a typo", "a shared", "b removed", "c typo")
    ingest_locally([labels, write_labels(tmp_path / "2.csv", "a shared", "a other")], out)
    dataset = ingest_locally(write_labels(labels, "a fixed", "c fixed", "d added"), out)
    expected = {"a": ["fixed", "other", "shared"], "c": ["fixed"], "d": ["added"]}
    assert list_descriptions(dataset) == expected
    assert {file.name for file in out.iterdir()} == {"manifest.json", "ingest-report.json"} | {
        entry["file"] for entry in list_files(dataset.manifest)
    }

    labels.write_text("not a label file")
    with pytest.raises(UserError, match="no header row"):
        ingest_locally(labels, out)
    assert list_descriptions(Dataset(out)) == expected


def test_every_file_is_in_the_report_and_no_exception_ends_an_ingest(tmp_path):
    def read_broken_part():
        yield from build_records("broken", [["text"]])
        raise ZeroDivisionError("in the reader")

    (source := tmp_path / "source").mkdir()
    write_images(source, "ab")
    write_labels(source / "labels.csv", "a it")
    for name in (".DS_Store", "talk.key", "null.json"):
        (source / name).write_text("null")
    (source / "link.csv").symlink_to(source / "missing")
    good_part = build_input("good", [["good"]]).parts()[0]
    inputs = [
        Input("/planning", "1", lambda: [][0]),
        Input("/reading", "2", lambda: [read_broken_part]),
        Input("/one part", "3", lambda: [good_part, read_broken_part]),
    ]
    assert ingest_locally(source, tmp_path / "data", inputs).count("images") == 2
    report = read_report(tmp_path / "data")
    assert {name: row["status"] for name, row in report.items()} == {
        **dict.fromkeys(["planning", "reading", "b.png", "talk.key", "null.json", "link.csv"], "set aside"),
        **dict.fromkeys(["labels.csv", "one part"], "ingested"),
        "a.png": "labelled image",
        ".DS_Store": "skipped",
    }
    assert "ZeroDivisionError" in report["reading"]["reason"]
    assert [part["what"] for part in report["one part"]["set_aside"]] == ["part 2"]


def test_ingest_and_label_refuse_a_directory_that_another_job_is_writing(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)
    source = ingest_locally("generated:1", tmp_path / "source")
    (out := storage.locate(tmp_path / "out")).mkdir()
    role = {"model": "teacher", "url": "http://127.0.0.1:1/v1"}
    config = Config().updated({"teachers": [{**role, "format": "mai-ui"}], "judge": role, "annotator": role})
    with lease.leased(out):
        with pytest.raises(UserError, match="another job"):
            ingest_locally("generated:1", out)
        with pytest.raises(UserError, match="another job"):
            label(source.path, out, config)
    assert ingest_locally("generated:1", out).count("images") == 1


@pytest.mark.parametrize("version", [1, 2])
def test_a_damaged_shard_is_named(format_1, tmp_path, version):
    dataset = format_1 if version == 1 else ingest_locally("generated:3", tmp_path / "new")
    shard = dataset.path / "train-00000.parquet"
    data = bytearray(shard.read_bytes())
    data[len(data) // 2] ^= 1
    shard.write_bytes(data)
    for read in (lambda: list(dataset.records()), dataset.chunks("train")[0].read):
        with pytest.raises(UserError, match=r"train-00000\.parquet.*checksum"):
            read()
    shard.write_bytes(data[:-1])
    with pytest.raises(UserError, match=rf"train-00000\.parquet has {len(data) - 1} bytes"):
        Dataset(dataset.path)
    shard.unlink()
    with pytest.raises(UserError, match=r"train-00000\.parquet is missing"):
        ingest_locally("generated:3", dataset.path)


def test_format_1_keeps_its_rows_groups_and_splits(format_1, tmp_path):
    before = list(format_1.records())
    assert format_1.fingerprint() == "45416f55cf8ffcc1"
    assert find_recorded_groups(format_1, "train", [build_group_record(format_1)]) == {
        record.group for record in format_1.records("train")
    }
    (tmp_path / "a.png").write_bytes(before[-1].image)
    labels = write_labels(tmp_path / "labels.csv", "a added another train")
    dataset = ingest_locally(labels, format_1.path)
    *unchanged, extended = dataset.records()
    assert unchanged == before[:-1]
    assert (extended.group, extended.split) == (before[-1].group, "test")
    assert extended.items == (*before[-1].items, Item("added", "element", Point(5, 5), None))


class Killed(BaseException):
    pass


def ingest_until_killed(inputs, out, write_limit):
    """Stops before the write after `write_limit`, or before the cleanup, and leaves the files as a kill would."""
    write_counter = itertools.count(1)

    def guard(function):
        def call(*arguments):
            if next(write_counter) > write_limit:
                raise Killed
            return function(*arguments)

        return call

    with mock.patch.multiple(storage, write_whole=guard(storage.write_whole), remove=guard(storage.remove)):
        try:
            ingest_locally([], out, inputs)
        except Killed:
            (out / "lock.json").unlink(missing_ok=True)  # A dead process's lock is free at once, but this one lives on.


@pytest.mark.parametrize("seed", range(8))
def test_any_order_and_partition_with_kills_gives_the_same_data_set(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(layout, "SHARD_IMAGES", 20)
    rng = random.Random(seed)
    decks = [generate_slides(rng.random()) for _ in range(5)]
    names = [f"deck {number}" for number in rng.sample(range(1000), 9)]
    contents = [
        *((slides, "") for slides in decks),
        (decks[0], "pdf"),
        ([["a new slide"], *decks[0][1:]], ""),
        (decks[1][:3], "pdf"),
        (decks[2], ""),
    ]
    inputs = [build_input(name, *content) for name, content in zip(names, contents, strict=True)]
    write_images(tmp_path, IMAGES)
    (tmp_path / "s.png").write_bytes(build_records("", decks[3])[0].image)
    for index in range(4):
        memberships = ["", "", "app", f"screens{index} {rng.choice(['train', 'test'])}"]
        rows = [f"{name} text{rng.randrange(3)} {rng.choice(memberships)}" for name in rng.sample([*IMAGES, "s"], 4)]
        inputs += discover([write_labels(tmp_path / f"{index}.csv", *rows)], Config().ingest, storage.locate("out"))

    def list_rows(dataset):
        return sorted((record.id, record.group, record.split, record.items) for record in dataset.records())

    expected = list_rows(ingest_locally([], tmp_path / "expected", inputs))
    assert len({group for _, group, _, _ in expected} & set(names)) == 5
    rng.shuffle(inputs)
    bounds = sorted({0, len(inputs), *rng.sample(range(len(inputs)), rng.randint(1, 6))})
    for start, stop in itertools.pairwise(bounds):
        for _ in range(rng.randint(0, 2)):
            ingest_until_killed(
                rng.sample(inputs, 3) if rng.random() < 0.3 else inputs[start:stop],
                tmp_path / "data",
                rng.randint(0, 10),
            )
            if (tmp_path / "data/manifest.json").exists():
                assert list_rows(Dataset(tmp_path / "data"))
        dataset = ingest_locally([], tmp_path / "data", inputs[start:stop])
    assert list_rows(dataset) == expected
