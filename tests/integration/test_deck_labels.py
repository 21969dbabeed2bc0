"""Labels from real LibreOffice renderings."""

import http.server
import shutil
import threading
import zipfile
from collections import defaultdict

import numpy as np
import pypdfium2
import pytest
from PIL import Image
from pptx.dml.color import RGBColor
from pptx.enum.shapes import MSO_SHAPE
from pptx.opc.constants import RELATIONSHIP_TYPE
from pptx.oxml.ns import qn
from pptx.util import Inches

from rayground.data.decks import office, package
from rayground.data.decks.deck import read_deck
from rayground.data.records import Record
from rayground.data.sources.base import MissingFont, SetAside
from tests.support import decks


@pytest.fixture(scope="module")
def converter():
    return decks.get_converter()


def saved_as(path, suffix, converter):
    return path if suffix == ".pptx" else converter.convert(path, f"{suffix[1:]}:{office.FILTERS[suffix]}")


@pytest.mark.parametrize(("suffix", "repeats"), [(".pptx", 10), (".odp", 2)])
def test_boxes_match_the_true_pixels_for_every_type(converter, tmp_path, suffix, repeats):
    truth = decks.known_deck(tmp_path / "deck.pptx", 0, repeats)
    records = decks.read_records(saved_as(tmp_path / "deck.pptx", suffix, converter), converter)
    overlaps = defaultdict(list)
    for record, items in zip(records, truth, strict=True):
        pixels = decks.get_pixels(record)
        assert sorted(item.type for item in record.items) == sorted(kind for kind, _ in items)
        assert len({item.description for item in record.items}) == len(items)
        for kind, find in items:
            box = find(pixels)
            overlaps[kind].append(max(item.box.iou(box) for item in record.items if item.type == kind))
    shares = {
        kind: (float(np.mean(np.array(values) >= 0.9)), len(values), round(min(values), 2))
        for kind, values in overlaps.items()
    }
    print(shares)
    assert len(shares) == 9
    assert all(share >= 0.98 for share, _, _ in shares.values()), shares


@pytest.mark.parametrize("suffix", [".pptx", ".odp", ".ppt"])
def test_a_hidden_slide_is_skipped_without_shifting_pages(converter, tmp_path, suffix):
    deck = decks.new_deck()
    for text in ("one", "two", "three"):
        decks.add_text(decks.new_slide(deck).shapes, text)
    deck.slides[1]._element.set("show", "0")
    deck.save(tmp_path / "deck.pptx")
    found = read_deck(saved_as(tmp_path / "deck.pptx", suffix, converter), converter, 640)
    assert SetAside("slide 2", "it is hidden") in found
    assert [(each.page, each.items[0].description.split('"')[1]) for each in found if isinstance(each, Record)] == [
        (1, "one"),
        (3, "three"),
    ]


def test_what_a_reader_cannot_see_is_dropped(converter, tmp_path):
    deck = decks.new_deck()
    shapes = decks.new_slide(deck).shapes
    decks.add_picture(shapes, (250, 250, 230), 0, 0, 40 / 3, 7.5)  # a background
    decks.add_text(shapes, "visible", 1, 0.2)
    decks.add_text(shapes, "•", 1, 1)
    decks.add_text(shapes, "covered", 1, 2)
    decks.add_picture(shapes, (255, 0, 0), 4, 2, 1, 1)
    cover = shapes.add_shape(MSO_SHAPE.RECTANGLE, *map(Inches, (0.5, 1.8, 6, 1.5)))
    cover.fill.solid()
    cover.fill.fore_color.rgb = RGBColor(90, 90, 90)
    decks.add_text(shapes, "off the slide", 14, 4)
    decks.add_text(shapes, "running over the edge", 12, 5)
    decks.add_text(shapes, "the colour of the page", 1, 6, colour=(250, 250, 230))
    decks.add_text(shapes, "• typed bullet", 1, 4).text_frame.paragraphs[0].runs[0].font.name = "No Such Font"
    deck.save(tmp_path / "deck.pptx")
    *_, font, record = read_deck(tmp_path / "deck.pptx", converter, 1280)
    assert font == MissingFont("No Such Font")
    assert [item.description.split('"')[1] for item in record.items] == ["visible", "typed bullet"]


def test_descriptions_tell_look_alikes_apart_and_read_in_logical_order(converter, tmp_path):
    deck = decks.new_deck()
    shapes = decks.new_slide(deck).shapes
    for y in (4, 1):
        decks.add_text(shapes, "Total", 1, y)
    for y, text in enumerate(("שלום לכולם", "季度增长报告"), 5):
        decks.add_text(shapes, text, 1, y).text_frame.paragraphs[0]._p.get_or_add_pPr().set("rtl", str(int(y == 5)))
    for x, alt in ((9.5, "A red barn"), (11.2, "IMG_0042.jpg")):
        decks.add_picture(shapes, (255, 0, 0), x, 0.5, 1.2, 1)._element.nvPicPr.cNvPr.set("descr", alt)
    deck.save(tmp_path / "deck.pptx")
    (record,) = decks.read_records(tmp_path / "deck.pptx", converter)
    barn, other, top, lower, hebrew, chinese = (
        item.description for item in sorted(record.items, key=lambda item: (item.type, item.point.y, item.point.x))
    )
    assert '"A red barn"' in barn
    assert other == "the picture (the second from the left)"
    assert (top, lower) == ('the text "Total" (the first from the top)', 'the text "Total" (the second from the top)')
    assert '"שלום לכולם"' in hebrew
    assert '"季度增长报告"' in chinese


@pytest.mark.parametrize("rotation", [0, 90])
def test_a_pdf_without_tags_gives_text_links_and_pictures(converter, tmp_path, rotation):
    truth = decks.known_deck(tmp_path / "deck.pptx", 1, 1)
    with pypdfium2.PdfDocument(converter.convert(tmp_path / "deck.pptx", "pdf")) as pdf:
        for page in pdf:
            page.set_rotation(rotation)
            page.set_cropbox(10, 5, 950, 535)
        pdf.save(tmp_path / "plain.pdf")
    for record, items in zip(decks.read_records(tmp_path / "plain.pdf", converter)[:2], truth, strict=False):
        # On a turned page PDFium garbles slanted lines, which are then dropped.
        assert len(items) - (3 if rotation else 0) <= len(record.items) <= len(items)
        for item in record.items:
            assert (
                max(item.box.iou(find(decks.get_pixels(record))) for kind, find in items if item.type == kind) > 0.88
            ), item


@pytest.fixture
def linking_deck(tmp_path):
    """A deck whose pictures are links to a red file and to a red URL, and the requests that the URL gets."""
    Image.new("RGB", (64, 64), (255, 0, 0)).save(tmp_path / "private.png")
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            requests.append(self)
            super().__init__(*arguments, directory=tmp_path)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        targets = [(tmp_path / "private.png").as_uri(), f"http://127.0.0.1:{server.server_port}/private.png"]
        deck = decks.new_deck()
        slide = decks.new_slide(deck)
        decks.add_text(slide.shapes, "links")
        for x, target in enumerate(targets):
            blip = decks.add_picture(slide.shapes, (0, 0, 255), 1 + 4 * x, 3, 3, 3)._element.blipFill[0]
            del blip.attrib[qn("r:embed")]
            blip.set(qn("r:link"), slide.part.relate_to(target, RELATIONSHIP_TYPE.IMAGE, is_external=True))
        deck.save(tmp_path / "deck.pptx")
        yield tmp_path / "deck.pptx", targets, requests
        server.shutdown()


def as_linking_odp(deck, targets, converter):
    shutil.copy(deck, deck.with_name("safe.pptx"))
    package.make_safe(deck.with_name("safe.pptx"))
    frames = "".join(
        f'<draw:frame svg:width="6cm" svg:height="6cm" svg:x="{2 + 9 * x}cm" svg:y="8cm"><draw:image xlink:href="{target}"/></draw:frame>'
        for x, target in enumerate(targets)
    )
    with (
        zipfile.ZipFile(saved_as(deck.with_name("safe.pptx"), ".odp", converter)) as source,
        zipfile.ZipFile(deck.with_suffix(".odp"), "w") as copy,
    ):
        for name in source.namelist():
            copy.writestr(
                name,
                source.read(name).replace(
                    b"<presentation:notes", frames.encode() + b"<presentation:notes", name == "content.xml"
                ),
            )
    return deck.with_suffix(".odp")


@pytest.mark.parametrize("suffix", [".pptx", ".odp", ".ppt"])
def test_no_linked_file_or_url_is_loaded(converter, linking_deck, tmp_path, monkeypatch, suffix):
    deck, targets, requests = linking_deck
    if suffix != ".pptx":
        deck = as_linking_odp(deck, targets, converter)
        deck = deck if suffix == ".odp" else saved_as(deck, suffix, converter)
    requests.clear()

    def red_shows(name, converter):
        (record,) = decks.read_records(shutil.copy(deck, tmp_path / f"{name}{suffix}"), converter)
        return (decks.get_pixels(record) == (255, 0, 0)).all(2).any()

    assert not red_shows("guarded", converter)
    assert not requests
    # The deck does link: without the guards, the file shows.
    monkeypatch.setattr(package, "make_safe", lambda deck: None)
    monkeypatch.setattr(office, "_SETTINGS", {})
    assert red_shows("unguarded", office.Office())
