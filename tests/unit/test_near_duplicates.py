"""Grouping decks by content, and finding a model's training groups in another data set."""

import io
import json
from dataclasses import replace

import pytest
from PIL import Image

from rayground import images
from rayground.data.generated import generate_slide
from rayground.data.grouping import join_groups
from rayground.data.provenance import build_occurrence
from rayground.data.records import content_id
from rayground.data.trained_groups import build_group_record, find_recorded_groups
from tests.support.local_ingest import ingest_locally
from tests.support.slides import slide
from tests.support.text_decks import CLOSING_SLIDE, build_input, build_records, generate_slides

LECTURE = generate_slides("lecture", 10)


def list_joined_groups(*decks):
    occurrences = [replace(build_occurrence(record), input_key=record.source) for deck in decks for record in deck]
    return {name: group for name, group in join_groups(occurrences).items() if name != group}


def build_unrelated_decks(count):
    return [build_records(f"other {seed}", generate_slides(seed)) for seed in range(count)]


@pytest.mark.parametrize(
    "slides",
    [
        LECTURE,
        [*generate_slides("new", 5)[:4], *LECTURE[3:]],
        LECTURE[2:6],
        [[*first, *second] for first, second in zip(LECTURE[::2], LECTURE[1::2], strict=True)],
        [[line.upper() for line in lines[:-1]] for lines in reversed(LECTURE)],
    ],
    ids=["export", "revision", "excerpt", "two slides a page", "other template and order"],
)
def test_near_duplicates_share_a_group(slides):
    decks = [build_records("lecture", LECTURE), *build_unrelated_decks(30), build_records("week 2", slides, "pdf")]
    assert list_joined_groups(*decks) == {"week 2": "lecture"}


def test_many_revisions_are_one_group():
    decks = [build_records(f"v{index:02}", [[f"revision {index}"], *LECTURE], str(index)) for index in range(40)]
    assert list_joined_groups(*decks) == {f"v{index:02}": "v00" for index in range(1, 40)}


def test_a_template_joins_no_decks():
    template = [["Agenda"], ["Legal notice"], CLOSING_SLIDE]
    decks = [build_records(f"talk {seed}", [*template, *generate_slides(seed, 5)[:-1]]) for seed in range(5)]
    short_decks = [build_records(f"note {seed}", [[f"note {seed}"], CLOSING_SLIDE]) for seed in range(2)]
    assert list_joined_groups(build_records("template", template), *decks, *short_decks) == {}


def test_lines_that_only_start_alike_join_no_decks():
    def build_deck(topic):
        slides = [[f"Point {page} {line} of this talk is about {topic}" for line in range(3)] for page in range(10)]
        return build_records(topic, slides)

    assert list_joined_groups(*map(build_deck, ["rivers", "taxes", "opera"])) == {}


def test_decks_without_text_are_compared_by_perceptual_hash():
    def scan_slide(record):
        images.decode(record.image).resize((640, 373), Image.Resampling.BICUBIC).save(buffer := io.BytesIO(), "JPEG")
        data = buffer.getvalue()
        return replace(record, id=content_id(data), image=data, source="scan", group="scan", items=())

    decks = [[generate_slide(0, deck, page) for page in range(1, 7)] for deck in range(8)]
    assert list_joined_groups(*decks, list(map(scan_slide, decks[3]))) == {"scan": "generated-0-3"}


def test_recorded_groups_are_found_under_other_names(tmp_path):
    (tmp_path / "a.png").write_bytes(slide(1).image)
    (tmp_path / "old.csv").write_text("image,description,x,y,split\na.png,it,5,5,train")
    (tmp_path / "new.csv").write_text("image,description,x,y,group\na.png,it,5,5,screens")
    old_inputs = [
        build_input("lecture", LECTURE, split="train"),
        build_input("held out", generate_slides(1), split="test"),
    ]
    old = ingest_locally(tmp_path / "old.csv", tmp_path / "old", old_inputs)
    record = json.loads(json.dumps(build_group_record(old)))

    new_inputs = [
        build_input("week 2", LECTURE[1:], "pdf"),
        build_input("held out", generate_slides(1)),
        build_input("unseen", generate_slides(2)),
    ]
    new = ingest_locally(tmp_path / "new.csv", tmp_path / "new", new_inputs, test_share=1, validation_share=0)
    assert find_recorded_groups(new, "test", [record]) == {"week 2", "screens"}
    assert find_recorded_groups(old, "test", [record]) == set()
