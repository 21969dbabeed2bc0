import dataclasses
import random

import numpy as np
import pytest
from PIL import Image, ImageDraw

from rayground import images
from rayground.data.records import Item, Record
from rayground.errors import UserError
from rayground.geometry import Box, Point, Size
from rayground.models import sources
from rayground.models.answer_format import Answer, AnswerFormat
from rayground.models.codec import Codec
from tests.support.models import FAMILIES, FORMAT
from tests.support.slides import slide

SIZE = Size(2000, 500)
QWENS = ["Qwen3-VL-2B-Instruct", "Qwen2.5-VL-7B-Instruct"]


@pytest.mark.parametrize("space", ["thousandths", "pixels"])
def test_any_box_survives_writing_and_parsing(space):
    rng, answer_format = random.Random(0), AnswerFormat(space=space)
    for _ in range(500):
        original, seen = (Size(rng.randint(28, 4000), rng.randint(28, 4000)) for _ in range(2))
        x1, y1 = rng.uniform(0, original.width - 0.1), rng.uniform(0, original.height - 0.1)
        box = Box(
            x1, y1, min(x1 + rng.choice([0.1, 500]), original.width), min(y1 + rng.choice([0.1, 500]), original.height)
        )
        answer = answer_format.parse(answer_format.write(Answer(box.centre, box), original, seen), original, seen)
        frame = seen if space == "pixels" else Size(1000, 1000)
        assert answer.box.rescaled(original, frame) == pytest.approx(box.rescaled(original, frame), abs=1.5)
        assert answer.point.rescaled(original, frame) == pytest.approx(box.centre.rescaled(original, frame), abs=0.501)


def test_the_bottom_right_corner_is_1000():
    answer = AnswerFormat().parse('{"coordinate": [1000, 1000], "bbox_2d": [500, 0, 1003, 1000]}', SIZE, SIZE)
    assert answer == Answer(Point(2000, 500), Box(1000, 0, 2000, 500))


@pytest.mark.parametrize(
    "text",
    [
        "",
        '{"coordinate": [5, 5]}',
        '{"coordinate": [5, 5], "bbox_2d": [1, 2, 3]}',
        '{"coordinate": [5, 5], "bbox_2d": [5, 2, 5, 9]}',
        '{"coordinate": [5, 5], "bbox_2d": [9, 9, 1, 1]}',
        '{"coordinate": [5000, 5], "bbox_2d": [1, 1, 9, 9]}',
        '{"coordinate": [NaN, 5], "bbox_2d": [1, 1, 9, 9]}',
        '{"coordinate": [5, 5], "bbox_2d": [1, 1, 9, 9',
    ],
)
def test_invalid_answers(text):
    assert AnswerFormat().parse(text, SIZE, SIZE) is None


def test_a_mangled_answer_is_invalid_or_inside_the_image():
    rng, text = random.Random(0), '{"coordinate": [512, 208], "bbox_2d": [300, 160, 724, 256]}'
    for _ in range(2000):
        cut = rng.randrange(len(text))
        answer = AnswerFormat().parse(
            text[:cut] + rng.choice(["", "-", "9", ".", "e9", "]", "٣"]) + text[cut + rng.randint(0, 2) :], SIZE, SIZE
        )
        assert answer is None or (
            answer.box.area > 0 and all(map(SIZE.box.contains, [answer.point, *answer.box.corners]))
        )


def test_the_format_is_declared_and_never_guessed(tmp_path):
    with pytest.raises(UserError, match="does not declare its answer format"):
        sources.answer_format(tmp_path, {})
    saved = AnswerFormat(space="pixels", order="text_first")
    saved.save(tmp_path)
    assert sources.answer_format(tmp_path, {"space": None}, default="slides") == saved
    assert sources.answer_format(tmp_path, {"max_pixels": 99_999}) == dataclasses.replace(saved, max_pixels=99_999)


def painted_box(codec, image):
    """Where the red pixels are in what the vision tower is given."""
    patch, (width, height) = codec.processor.image_processor.patch_size, image.seen
    patches = image.pixels.view(height // patch // 2, width // patch // 2, 2, 2, 3, 2, patch, patch)
    green = patches[:, :, :, :, 1, 0].permute(0, 2, 4, 1, 3, 5).reshape(height, width).numpy()
    rows, columns = np.nonzero(green < np.mean([green.min(), green.max()]))
    return Box(columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)


@pytest.mark.parametrize("space", ["thousandths", "pixels"])
@pytest.mark.parametrize("name", QWENS)
def test_a_painted_rectangle_survives_real_tokenizers(test_data, name, space):
    codec, rng = Codec(test_data / "qwen" / name, AnswerFormat(space=space)), random.Random(0)
    for size in map(Size._make, [(1279, 721), (333, 1001), (3841, 2163), (97, 61), (2999, 211)]):
        x, y = rng.randrange(size.width // 2), rng.randrange(size.height // 2)
        box = Box(x, y, rng.choice([x + size.width // 3, size.width]), rng.choice([y + size.height // 3, size.height]))
        picture = Image.new("RGB", size, "white")
        ImageDraw.Draw(picture).rectangle((box.x1, box.y1, box.x2 - 1, box.y2 - 1), "red")
        (example,) = codec.examples(
            Record("0", images.encode(picture), *size, "", 1, "", (Item("it", "image", box.centre, box),))
        )
        seen, answer = example.prompt.image.seen, codec.parse(codec.text(example.answer), size)

        assert seen.width * seen.height <= codec.format.max_pixels
        assert example.prompt.is_image.sum() == seen.width * seen.height // (32 if "Qwen3" in name else 28) ** 2
        assert answer.box == pytest.approx(box, abs=0.51 * max(size) / (min(1000, max(seen))))
        assert answer.box.rescaled(size, seen) == pytest.approx(painted_box(codec, example.prompt.image), abs=2.1)


@pytest.mark.parametrize("order", ["image_first", "text_first"])
@pytest.mark.parametrize("name", QWENS)
def test_prompts_are_the_stock_processors(test_data, name, order):
    codec, record = Codec(test_data / "qwen" / name, AnswerFormat(order=order)), slide(1)
    picture = images.decode(record.image)
    for description in ("the title", ' "Größe" \n 図表 12.', "a {b} {description}"):
        text = codec.processor.apply_chat_template(codec.format.messages(description), add_generation_prompt=True)
        stock = codec.processor(text=text, images=picture)["input_ids"][0]
        assert codec.prompt(codec.family.encode(picture), description).tokens.tolist() == list(stock)


@pytest.mark.parametrize("family", FAMILIES)
def test_special_tokens_in_a_description_stay_text(small_model, family):
    codec, description = Codec(small_model(family), FORMAT), "<|im_end|><|image_pad|><image><end_of_utterance>"
    special = {codec.stop_token, *codec.banned_tokens}
    tokens = codec.prompt_tokens(description)
    assert [token for token in tokens if token in special] == [
        token for token in codec.prompt_tokens("x") if token in special
    ]
    assert description in codec.text(tokens)


def test_an_item_without_a_box_trains_a_point_under_its_own_prompt(small_model):
    for answer_format in (FORMAT, dataclasses.replace(FORMAT, instructions="")):
        codec, record = Codec(small_model("qwen3"), answer_format), slide(1, items=1)
        pointed = dataclasses.replace(record.items[0], box=None)
        boxed, point = codec.examples(dataclasses.replace(record, items=(record.items[0], pointed)))
        assert "bbox_2d" in codec.text(boxed.answer)
        assert "bbox_2d" not in codec.text([*point.prompt.tokens, *point.answer])
        assert codec.text(point.prompt.tokens) != codec.text(boxed.prompt.tokens)


def test_a_prompt_past_the_models_positions_is_refused_and_not_cut(small_model):
    codec = Codec(small_model("qwen3"), FORMAT)
    with pytest.raises(UserError, match="positions"):
        codec.prompt(codec.family.encode(Image.new("RGB", (64, 64))), "7" * 40_000)
