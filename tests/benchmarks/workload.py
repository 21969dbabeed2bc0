"""The reference workload: real token counts on a shrunken Qwen3-VL."""

import json
import random

from rayground import images
from rayground.data.generated import generate_slide
from rayground.data.records import Item, Record, content_id
from rayground.geometry import Box
from rayground.models import tiny
from rayground.models.answer_format import AnswerFormat
from tests.support.models import PIECES, QWEN_TEMPLATE

ITEMS, WORDS, SAMPLES, SAMPLED_TOKENS = 14, 25, 4, 44
TEXT = {
    "num_hidden_layers": 4,
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "vocab_size": 2048,
    "rope_parameters": {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [12, 10, 10]},
}
VISION = {
    "depth": 3,
    "hidden_size": 128,
    "intermediate_size": 512,
    "num_heads": 2,
    "patch_size": 16,
    "deepstack_visual_indexes": [0, 1],
}
# Each is one token, to Qwen's tokenizer and to the reference model's.
WORD_LIST = """the of and in on at with under above beside left right top bottom first second third last small large
red blue green black white bold chart table picture line title text row column cell link figure axis label legend
shows lists names compares growth cost share result method data model year total rate value step goal plan"""
VOCABULARY = WORD_LIST.split()


def slides(count, seed=0, per_image=ITEMS, size=(1280, 720)):
    """1280 x 720 is 880 image tokens."""
    rng = random.Random(seed)
    for page in range(count):
        data, items = images.encode(images.decode(generate_slide(seed, 0, page).image).resize(size)), []
        for _ in range(per_image):
            x, y = rng.randint(0, 1000), rng.randint(0, 600)
            box = Box(x, y, x + rng.randint(40, 280), y + rng.randint(20, 120))
            items.append(Item(" ".join(rng.choices(VOCABULARY, k=WORDS)), "text_line", box.centre, box))
        yield Record(content_id(data), data, *size, "reference", page, "reference", tuple(items))


def build_model(folder):
    answer_format = AnswerFormat()
    prompt = [part["text"] for message in answer_format.messages("") for part in message["content"] if "text" in part]
    answer = json.dumps({"coordinate": [1, 2], "bbox_2d": [1, 2, 3, 4]})
    texts = [*prompt, f" {answer}", "system: user: assistant:", *VOCABULARY, " ".join(["", *VOCABULARY])]
    tokenizer = tiny.train_tokenizer(texts, PIECES, 2048)
    tiny.build_qwen3(folder, tokenizer, TEXT, VISION, answer_format, 0)
    (folder / "chat_template.jinja").write_text(QWEN_TEMPLATE)
