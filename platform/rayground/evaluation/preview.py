"""A self-contained page that shows a data set as a model is trained on it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from rayground import images
from rayground.data.records import Record
from rayground.evaluation import pages
from rayground.geometry import Size
from rayground.models.codec import Codec

_PERCENT = Size(100, 100)


def render_preview(name: str, counted: Iterable[Record], shown: Sequence[Record], codec: Codec, note: str) -> str:
    """`counted` records need no image bytes."""
    sizes: Counter[tuple[str, str]] = Counter()
    splits: Counter[str | None] = Counter()
    for record in counted:
        splits[record.split] += 1
        for item in record.items:
            sizes[item.type, pages.size_class(item.box, record.size)] += 1
    counts = {kind: [sizes[kind, size] for size in pages.SIZE_CLASSES] for kind in sorted({kind for kind, _ in sizes})}
    return pages.render(
        "preview.html",
        name=name,
        note=note,
        splits=splits,
        size_classes=pages.SIZE_CLASSES,
        counts=counts,
        format=codec.format,
        slides=[_slide(record, codec) for record in shown],
    )


def _slide(record: Record, codec: Codec) -> dict[str, Any]:
    examples = codec.examples(record)
    seen = examples[0].prompt.image.seen
    items = []
    for item, example in zip(record.items, examples, strict=True):
        text = codec.text(example.answer)
        answer = (codec.format if item.box else codec.format.for_points()).parse(text, _PERCENT, seen)
        items.append({"type": item.type, "description": item.description, "text": text, "answer": answer})
    return {
        "record": record,
        "seen": seen,
        "jpeg": pages.jpeg(images.decode(record.image).resize(seen)),
        "labels": items,
    }
