import json
import random
import re

import pytest
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

from rayground.geometry import Box, Point, Size
from rayground.labelling.annotator import items_in
from rayground.models.answer_format import Answer, AnswerFormat
from rayground.models.named_formats import NAMED_FORMATS
from rayground.models.syntaxes import SYNTAXES, reasoning_in

SIZE = Size(1000, 1000)
BOX = Box(10, 20, 110, 220)
THINK = "<grounding_think>\nThought: not [1, 2, 3, 4].\n</grounding_think>\n"


def test_every_published_prediction_is_recovered_from_its_raw_text(test_data):
    files = sorted((test_data / "benchmarks/predictions").glob("*.jsonl"))
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert len(rows) == 1581 + 1272
    for row in rows:
        answer = NAMED_FORMATS["mai-ui"].parse(row["raw_response"], Size(*row["img_size"]), SIZE)
        assert (answer and list(answer.point)) == (row["pred"] and pytest.approx(row["pred"])), row["raw_response"]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("mai-ui", THINK + '<answer>\n{"coordinate":[697,619]}}\n</answer>', ((697, 619), None)),
        ("mai-ui", '<grounding_think>\nThought: at {"coordinate":[697,619]} and then', None),
        ("mai-ui", '<grounding_think>no end tag<answer>{"coordinate":[6,7]}</answer>', ((6, 7), None)),
        ("mai-ui-box", THINK + '<answer>{"coordinate":[50,60],"bbox_2d":[10,20,110,220]}', ((50, 60), BOX)),
        ("mai-ui-box", THINK + '<answer>\n{"coordinate":[50,60]}\n</answer>', None),
        ("mai-ui-no-think", '```json\n{"coordinate": [50, 60], "bbox_2d": [10, 20, 110, 220]}\n```', ((50, 60), BOX)),
        ("ui-venus-1.0", "[10,20,110,220]", ((60, 120), BOX)),
        ("ui-venus-1.5", "[512, 208]", ((512, 208), None)),
        ("ui-venus-1.5", "[-1,-1]", None),
        ("ui-venus-1.5", "[10,20], [110,220]", ((60, 120), None)),
        ("ui-venus-1.5", "[10,20,110,220]", ((60, 120), None)),
        ("ui-venus-1.5-box", "[50,60], [10,20,110,220]", ((50, 60), BOX)),
        ("ui-venus-1.5-box", "[50,60]", None),
        (
            "qwen3-vl",
            'It is row [1, 2].\n```json\n[{"bbox_2d": [10, 20, 110, 220], "label": "a"}, {"bbox_2d": [1,',
            ((60, 120), BOX),
        ),
        ("qwen3-vl", "There are none.", None),
        ("qwen3-vl", 'Not [{"bbox_2d": [1, 2, 3, 4]}].\n</think>\n\n[{"bbox_2d": [10, 20, 110, 220]}]', ((60, 120), BOX)),
        ("mai-ui", 'At {"coordinate":[1,2]}?</grounding_think><answer>{"coordinate":[6,7]}', ((6, 7), None)),
        ("doctags", "<text><loc_5><loc_10><loc_55><loc_110>Row 1</text><text><loc_1><loc_1>", ((60, 120), BOX)),
        ("doctags", "<loc_5><loc_10><loc_55>", None),
        ("qwen2.5-vl", '[{"bbox_2d": [10, 20, 110, 220], "label": "a"}]', ((60, 120), BOX)),
        ("uground", "(999, 0)", ((999, 0), None)),
        ("uground", '<points x1="10" y1="20" alt="a">a</points>', ((10, 20), None)),
        ("uground", '<tool_call>\n{"name": "computer_use", "arguments": {"coordinate": [5, 6]}}', ((5, 6), None)),
        ("uground-box", "(10, 20, 110, 220)", ((60, 120), BOX)),
    ],
)
def test_what_models_really_say(name, text, expected):
    assert NAMED_FORMATS[name].parse(text, SIZE, SIZE) == (expected and Answer(*expected))


@pytest.mark.parametrize("name", NAMED_FORMATS)
def test_every_format_reads_what_it_writes_and_its_pattern_allows_it(name):
    answer_format, rng = NAMED_FORMATS[name], random.Random(0)
    for _ in range(100):
        size = Size(rng.randint(300, 4000), rng.randint(300, 4000))
        box, seen = Box(rng.uniform(0, 99), rng.uniform(0, 99), *size), answer_format.seen_size(size)
        text = answer_format.write(Answer(box.centre, box), size, seen, "it is 12 high")
        assert re.fullmatch(answer_format.pattern(seen), text)
        assert len(text) < answer_format.pattern_tokens
        assert reasoning_in(text) == ("it is 12 high" if answer_format.reasoning else None)
        assert answer_format.parse(text, size, seen).point == pytest.approx(box.centre, abs=4)
        cut = rng.randrange(len(text))
        mangled = answer_format.parse(text[:cut] + rng.choice("[]-9.<") + text[cut + 1 :], size, seen)
        assert mangled is None or size.box.contains(mangled.point)


def test_a_pattern_allows_exactly_the_numbers_in_the_frame():
    for limit in (1, 9, 10, 28, 100, 999, 1000, 1092, 2016):
        pattern = re.compile(SYNTAXES["list"].pattern(Size(limit, 1), boxes=False))
        assert [x for x in range(3000) if pattern.fullmatch(f"[{x},0]")] == list(range(limit + 1))
    flat = '{"coordinate": [5, 5], "bbox_2d": [1000, 9, 1000, 2]}'
    assert AnswerFormat().parse(flat, SIZE, SIZE, mend=True) == Answer(Point(5, 5), Box(999, 2, 1000, 9))


def test_resizing_without_a_processor_is_qwens():
    rng = random.Random(0)
    for _ in range(3000):
        size, cell = Size(rng.randint(40, 7000), rng.randint(40, 7000)), rng.choice([28, 32])
        least, most = sorted(rng.choices([3136, 65_536, 1_048_576, 12_845_056], k=2))
        seen = AnswerFormat(cell=cell, min_pixels=least, max_pixels=most).seen_size(size)
        assert seen[::-1] == smart_resize(size.height, size.width, cell, least, most)


def test_ui_venus_gets_one_full_stop():
    (message,) = NAMED_FORMATS["ui-venus-1.5"].messages("Open the menu.")
    assert "\nOpen the menu. \n" in message["content"][1]["text"]


def test_the_annotators_list_keeps_whole_entries_of_legal_types():
    text = r"""Sure: ```json
    {"items": [{"type": "Text Line", "description": "the \"{title}\""}, {"type": "logo", "description": "a logo"},
     {"description": " a  bar ", "type": "chart_component"}, {"type": "image", "description": "a bar"},
     {"type": "image", "description": 3}, {"type": "image", "description": ""}, {"type": "table", "description": "cut of"""
    assert items_in(text) == [('the "{title}"', "text_line"), ("a bar", "chart_component")]
    assert items_in("I cannot help with that.") == items_in('{"' * 5000) == []
