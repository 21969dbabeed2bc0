"""Whole ingests of decks."""

import hashlib
import shutil
import zipfile
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rayground.config import Config
from rayground.data.dataset import STAGING, Dataset
from rayground.data.decks import package
from rayground.data.sources import zenodo
from rayground.errors import UserError
from rayground_jobs.ingest import ingest
from tests.support import decks
from tests.support.commands import Command, rayground
from tests.support.local_ingest import read_report

pytestmark = pytest.mark.usefixtures("ray_cluster")


def test_all_real_decks_ingest(test_data, tmp_path):
    dataset = ingest(test_data / "decks", tmp_path)
    found = read_report(tmp_path)
    assert len(found.keys() - {"SOURCES.tsv"}) == 24
    assert [name for name, row in found.items() if row["reason"]] == ["SOURCES.tsv"]
    assert [file.name for file in tmp_path.rglob("*.parquet")] and not (tmp_path / STAGING).exists()

    features = ("poi_", "pythonpptx_", "docling_", "markitdown_")  # test decks of one feature each
    talks = [record for record in dataset.labels() if not record.source.startswith(features)]
    assert sum(len(record.items) for record in talks) / len(talks) >= 8
    assert len({item.type for record in dataset.labels() for item in record.items}) == 9
    # One deck is there twice, as .pptx and as .odp. Others share only a template.
    assert dataset.manifest["joined_groups"] == {"docling_sample": "docling_presentation"}
    assert len({(record.group, record.split) for record in dataset.labels()}) == 23
    for record in dataset.labels():
        assert len({item.description for item in record.items}) == len(record.items)
        assert all(item.box.area and item.box.share_inside(record.size.box) == 1 for item in record.items)


def test_bad_decks_are_set_aside_and_odd_names_are_not(tmp_path):
    folder = tmp_path / "my decks [2024]"
    (folder / "inner").mkdir(parents=True)
    good = ["-- $(x) 'q\" 发表 #1%20.PPTX", "inner/Talk.Pptx", "caf\udce9.pptx"]
    for index, name in enumerate(good):
        decks.text_deck(str(folder / name), f"deck {index}", "Thank you")
    shutil.copy(folder / good[1], folder / "zz copy.pptx")
    (folder / "~$Talk.pptx").write_bytes(b"a lock file")
    bad = {
        "empty.pptx": (b"", "empty"),
        "cut.pptx": ((folder / good[1]).read_bytes()[:9000], "corrupt"),
        "locked.pptx": (b"\xd0\xcf\x11\xe0" + bytes(600), "encrypted"),
        "junk.ppt": (b"\xd0\xcf\x11\xe0" + bytes(700), "corrupt"),
        "page.odp": (b"<html></html>", "corrupt"),
        "junk.pdf": (b"%PDF-1.7 junk", "corrupt"),
    }
    for name, (content, _) in bad.items():
        (folder / name).write_bytes(content)
    decks.new_deck().save(folder / "blank.pptx")
    with zipfile.ZipFile(folder / "swollen.pptx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("ppt/presentation.xml", bytes(package.MAX_XML_BYTES + 1))
    with (folder / "huge.pdf").open("wb") as file:
        file.truncate(5 * 2**30)

    dataset = ingest(folder, tmp_path / "data")
    reasons = {name: cause for name, (_, cause) in bad.items()}
    reasons |= {
        "blank.pptx": "no slides",
        "swollen.pptx": "unpacks to more",
        "huge.pdf": "over the limit",
        "zz copy.pptx": "same content",
        "~$Talk.pptx": "lock file",
    }
    found = read_report(tmp_path / "data")
    assert len(found) == len(reasons) + len(good)
    assert all(cause in found[name]["reason"] for name, cause in reasons.items()), found
    assert sum(row["duplicates"] for row in found.values()) == 2
    assert Counter(record.page for record in dataset.records()) == {1: 3, 2: 1}
    assert {record.source for record in dataset.records()} == {good[0], "Talk.Pptx", "caf\\udce9.pptx"}
    assert {record.split for record in dataset.records()} == {"train", "validation", "test"}

    with pytest.raises(UserError, match=r"nothing could be ingested\n.*junk\.pdf: it is corrupt"):
        ingest(folder / "junk.pdf", tmp_path / "nothing")
    assert not (tmp_path / "nothing/manifest.json").exists()


def test_a_deck_that_takes_too_long_costs_only_itself(tmp_path):
    decks.text_deck(tmp_path / "slow.pptx", *(f"slide {index}" for index in range(1200)))
    decks.text_deck(tmp_path / "quick.pptx", "quick")
    dataset = ingest(
        str(tmp_path / "*.pptx"),
        tmp_path / "data",
        Config().updated({"ingest": {"deck_seconds": 10, "workers": 1, "slide_pixels": 4000}}),
    )
    assert "not read within" in read_report(tmp_path / "data")["slow.pptx"]["reason"]
    assert [record.source for record in dataset.records()] == ["quick.pptx"]


def test_adding_decks_redoes_none_and_moves_none(tmp_path):
    config = Config().updated({"ingest.split_seed": 21})  # The first four decks leave no split to be filled.
    (tmp_path / "decks").mkdir()
    for index in range(9):
        decks.text_deck(tmp_path / "decks" / f"{index}.pptx", f"deck {index}", "Questions?")
        if index == 3:
            before = list(ingest(tmp_path / "decks", tmp_path / "data", config).records())
            written = {file: file.stat().st_mtime_ns for file in (tmp_path / "data").glob("*.parquet")}
    decks.text_deck(tmp_path / "decks/0.pptx", "edited since")
    after = list(ingest(tmp_path / "decks", tmp_path / "data", config).records())
    assert Counter(row["status"] for row in read_report(tmp_path / "data").values()) == {
        "already ingested": 3,
        "ingested": 5,
        "set aside": 1,
    }
    assert "other content" in read_report(tmp_path / "data")["0.pptx"]["reason"]
    assert set(before) < set(after)
    assert len(after) == len({record.id for record in after}) == 10
    assert written == {file: file.stat().st_mtime_ns for file in written}


def test_a_killed_ingest_resumes_to_the_same_data_set(tmp_path):
    (tmp_path / "decks").mkdir()
    for seed in range(10):
        decks.known_deck(tmp_path / "decks" / f"{seed}.pptx", seed, 1)
    out = tmp_path / "broken"
    with Command("ingest", tmp_path / "decks", "--out", out) as first:
        first.wait_until(lambda: len(list(out.glob(f"{STAGING}/*.json"))) >= 4)
        first.process.kill()
        # Ray's own agents take a minute to notice.
        assert [line for line in first.survivors(5) if not line[0].endswith("Agent")] == []
    assert not (out / "manifest.json").exists()
    done = len(list(out.glob(f"{STAGING}/*.json")))
    with Command("ingest", tmp_path / "decks", "--out", out) as second:
        assert (second.finish().status, second.survivors()) == (0, [])
    assert f"ingest {done}/10 starting" in second.err
    assert (
        Dataset(out).manifest == ingest(tmp_path / "decks", tmp_path / "unbroken").manifest
    )  # It has each shard's checksum.


def test_zenodo_is_filtered_deduplicated_and_split_by_doi(tmp_path):
    def doi_in(shard):
        return next(doi for number in range(999) if zenodo.shard_of(doi := f"10.5281/zenodo.{number}") == shard)

    rows = []
    for name, text, licence, doi in [
        ("a, b.pptx", "one", "cc-by-4.0", doi_in("train1")),
        ("x" * 250 + ".pptx", "two", "cc-zero", doi_in("train1")),
        ("held out.pptx", "three", "cc-by-4.0", doi_in("test1")),
        ("again.pptx", "one", "cc-by-4.0", doi_in("test1")),
        ("closed.pptx", "four", "cc-by-nc-4.0", doi_in("test1")),
        ("later.pptx", "five", "cc-by-4.0", doi_in("train2")),
    ]:
        file = tmp_path / f"{text}.bin"
        content = (file if file.exists() else decks.text_deck(file, text)).read_bytes()
        stored = f"{hashlib.md5(content).hexdigest()}-{name}"
        path = tmp_path / "z/pptx" / licence / "2018" / (stored[:240] + ".pptx" if len(stored) > 255 else stored)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        rows.append(
            {
                "filename": name,
                "size": len(content),
                "license": licence,
                "created": "2018-03-25T17:21:14+00:00",
                "doi": doi,
                "checksum": f"md5:{stored[:32]}",
            }
        )
    (tmp_path / "z/data").mkdir()
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "z" / zenodo.INDEX)

    config = Config().updated({"ingest": {"shards": ["train1", "test1"], "validation_share": 0}})
    dataset = ingest(tmp_path / "z", tmp_path / "data", config)
    assert [(record.source[:8], record.split, record.group) for record in dataset.records()] == [
        ("a, b.ppt", "train", doi_in("train1")),
        ("xxxxxxxx", "train", doi_in("train1")),
        ("held out", "test", doi_in("test1")),
    ]
    assert [row["reason"][:22] for row in read_report(tmp_path / "data").values() if row["status"] == "set aside"] == [
        "it has the same checks",
        "its licence, cc-by-nc-",
    ]
    assert len(read_report(tmp_path / "data")) == len(rows) + 1


def test_a_users_own_staging_folder_is_not_taken_for_ours(tmp_path):
    (tmp_path / "staging").mkdir()
    (tmp_path / "staging/notes.txt").write_text("mine")
    with pytest.raises(UserError, match="exists and is not a data set"):
        ingest("generated:3", tmp_path)
    assert (tmp_path / "staging/notes.txt").read_text() == "mine"


def test_a_missing_libreoffice_gets_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    command = rayground("ingest", decks.text_deck(tmp_path / "talk.pptx", "hello"), "--out", tmp_path / "data")
    assert command.status == 1
    assert "apt-get install libreoffice-impress" in command.err
