"""Images, descriptions and answers to tokens and back: all of a model but its weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from tokenizers import Tokenizer
from transformers import AutoProcessor

from rayground import images
from rayground.data.records import Record, content_id
from rayground.errors import UserError
from rayground.geometry import Size
from rayground.models import model_types
from rayground.models.answer_format import Answer, AnswerFormat
from rayground.models.families.base import EncodedImage
from rayground.models.packing import Example, Prompt
from rayground.models.positions import place
from rayground.models.soft_targets import SoftTargets

Task = Literal["ground", "point", "caption"]
_SLOT = "\ue000"  # A private-use character that marks where the user's text goes.


class Codec:
    def __init__(self, folder: Path, answer_format: AnswerFormat) -> None:
        family, config = model_types.read_config(folder)
        processor = AutoProcessor.from_pretrained(folder, config=config, trust_remote_code=False)
        self.family = family(processor, config, answer_format)
        self.folder, self.config = folder, config
        self.format = replace(answer_format, cell=self.family.cell or answer_format.cell)
        self.processor = self.family.processor
        self.max_positions: int = config.get_text_config().max_position_embeddings

        self._tokenizer: Tokenizer = self.processor.tokenizer.backend_tokenizer
        self._added = set(self._tokenizer.get_added_tokens_decoder())
        # The same tokenizer without its added tokens, so that "<|im_end|>" in a description stays text.
        self._plain = Tokenizer(self._tokenizer.model)
        self._plain.normalizer, self._plain.pre_tokenizer = self._tokenizer.normalizer, self._tokenizer.pre_tokenizer
        self._get_soft_targets = cache(partial(SoftTargets, self._plain))

        variants = {
            "ground": answer_format,
            "point": answer_format.for_points(),
            "caption": answer_format.for_captions(),
        }
        self._requests = {task: self._template(self._render(each.messages(_SLOT))) for task, each in variants.items()}
        chat = answer_format.messages("")
        reply = {"role": "assistant", "content": [{"type": "text", "text": _SLOT}]}
        self._reply = self._template(self._render([*chat, reply]).removeprefix(self._render(chat)))
        self.stop_token = self._reply.tail[0]
        # The embedding may be padded past the tokenizer, or lack special tokens that the processor adds on loading.
        self.vocab_size: int = config.get_text_config().vocab_size
        unused = range(self._tokenizer.get_vocab_size(), self.vocab_size)
        # Never sampled. An image placeholder in an answer would claim image features that do not exist.
        self.banned_tokens = sorted(
            token for token in {*self._added, *unused} - {self.stop_token} if token < self.vocab_size
        )

    def prompt_tokens(self, description: str, task: Task = "ground") -> list[int]:
        """The prompt with a single placeholder token for each image."""
        template = self._requests[task]
        text = template.text.replace(_SLOT, self.format.worded(description))
        return [*template.head, *self._plain.encode(text).ids, *template.tail]

    def prompt(
        self, image: EncodedImage, description: str, task: Task = "ground", crop: EncodedImage | None = None
    ) -> Prompt:
        return self.expand(self.prompt_tokens(description, task), [image, crop] if crop else [image])

    def expand(self, tokens: list[int], pictures: Sequence[EncodedImage]) -> Prompt:
        """The prompt with each placeholder replaced by its image."""
        pieces: list[Any] = []
        starts, done = [], 0
        for image in pictures:
            placeholder = tokens.index(self.processor.image_token_id, done)
            pieces.append(np.array(tokens[done : placeholder - len(self.family.opening)], dtype=int))
            starts.append((sum(map(len, pieces)), image))
            pieces.append(image.tokens)
            done = placeholder + 1
        expanded = np.concatenate([*pieces, np.array(tokens[done:], dtype=int)])
        spans = [(start, image.positions) for start, image in starts]
        positions = place(len(expanded), len(pictures[0].positions), spans)
        if positions.max() + 1 >= self.max_positions:
            raise UserError(
                f"a prompt has {len(expanded):,} tokens, more than the model's {self.max_positions:,} positions hold; "
                "shorten its description or lower format.max_pixels"
            )
        return Prompt(starts, expanded, positions, expanded == self.processor.image_token_id)

    def encode_image(self, record: Record) -> EncodedImage:
        return self.family.encode(images.decode(record.image), content_id(record.image))

    def examples(self, record: Record, coordinate_sigma: float = 0) -> list[Example]:
        """A record's labels as answers to learn. An item without a box is asked for its point alone.

        With `coordinate_sigma` above 0, each example also lists the tokens of nearby coordinates.
        """
        image = self.encode_image(record)
        examples = []
        for item in record.items:
            if item.point:
                prompt = self.prompt(image, item.description, "ground" if item.box else "point")
                text = self.format.write(Answer(item.point, item.box), record.size, image.seen, item.reasoning)
            else:
                prompt, text = self.prompt(image, "", "caption"), item.description
            text = self._reply.text.replace(_SLOT, text)
            answer = self._plain.encode(text)
            leading = [answer.char_to_token(start) or 0 for start in self.format.leading_digits(text) if item.point]
            is_soft = coordinate_sigma and item.point
            alternatives = (
                list(self._get_soft_targets(coordinate_sigma).find_alternatives(text, answer)) if is_soft else []
            )
            examples.append(Example(prompt, [*answer.ids, self.stop_token], leading=leading, alternatives=alternatives))
        return examples

    def rough_tokens(self, record: Record, answers: int | None = None) -> float:
        """Of its tree, without encoding anything. There is one answer an item, unless `answers` says otherwise."""
        if not record.items or answers == 0:
            return 0
        image = self.family.seen_size(record.size).box.area / (self.family.cell or 64) ** 2
        return image + sum(len(item.description) / 4 for item in record.items) + 40 * (answers or len(record.items))

    def text(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens)).strip()

    def parse(self, text: str, original: Size) -> Answer | None:
        return self.format.parse(text, original, self.family.seen_size(original))

    def save(self, folder: Path) -> None:
        """Beside a saved model."""
        model_types.stamp(folder, self.family)
        self.processor.save_pretrained(folder)
        self.format.save(folder)

    def _render(self, chat: list[dict[str, Any]]) -> str:
        return str(self.processor.apply_chat_template(chat, add_generation_prompt=chat[-1]["role"] == "user"))

    def _template(self, rendered: str) -> _Template:
        """Cut at the added tokens on either side of the slot, as the tokenizer itself would."""
        encoding, slot = self._tokenizer.encode(rendered, add_special_tokens=False), rendered.index(_SLOT)
        ids, offsets = encoding.ids, encoding.offsets
        added = [index for index, token in enumerate(ids) if token in self._added]
        head = max((index + 1 for index in added if offsets[index][0] < slot), default=0)
        tail = min((index for index in added if offsets[index][0] > slot), default=len(ids))
        start, end = offsets[head - 1][1] if head else 0, offsets[tail][0] if tail < len(ids) else len(rendered)
        return _Template(ids[:head], rendered[start:end], ids[tail:])


@dataclass(frozen=True)
class _Template:
    head: list[int]
    text: str
    tail: list[int]
