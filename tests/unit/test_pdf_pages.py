"""Labels from PDF files that the tests write operator by operator. They need no LibreOffice."""

import random
from itertools import pairwise

import numpy as np
import pytest

from tests.support.decks import get_pixels, get_quotes, read_records
from tests.support.pdfs import PdfBuilder, format_text

PICTURE_BOX = (200, 100, 680, 460)


@pytest.fixture
def pdf():
    return PdfBuilder()


@pytest.fixture
def read_page(pdf, tmp_path):
    def read_page(content, annotations=()):
        pdf.add_page(content, annotations)
        return read_records(pdf.save(tmp_path / "deck.pdf"))[-1]

    return read_page


def format_lines(*texts, font="Helvetica"):
    return "".join(format_text(text, y=650 - 70 * row, font=font) for row, text in enumerate(texts))


def get_boxes(record):
    return [pytest.approx(item.box, abs=1.5) for item in record.items if item.type == "image"]


def generate_photo(seed):
    """Smooth colours with noise, 360 by 480."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:360, :480, :1][:2]
    return (
        110
        + 80 * np.sin(x / rng.uniform(30, 90, 3) + y / rng.uniform(30, 90, 3) + rng.uniform(0, 6, 3))
        + rng.uniform(0, 9, (360, 480, 3))
    )


def test_tex_accents_join_their_letters(read_page):
    # Accents before and after their letter, over a dotless i, and one that stands alone.
    lines = [r"(R) -111 (\302) 444 (esultats)", r"(Gr) -111 (\310) 444 (une)", r"(na) 27 (\310) 305 (\365ve)", r"(garc) 416 (\313) -83 (on)", "x^2 ~ y"]  # fmt: skip
    assert get_quotes(read_page(format_lines(*lines))) == ["Résultats", "Grüne", "naïve", "garçon", "x^2 ~ y"]


@pytest.mark.parametrize("character", ["\ue005", "\ufffd", "\x0c", "\x01"])
def test_a_line_with_an_unmapped_glyph_is_not_quoted(pdf, read_page, character):
    pdf.add_font("Unmapped", {"\xae": character})
    record = read_page(
        format_lines(
            r"Pro\256t", r"\256nal word", "Plain words", r"One two three four five six seven \256ve", font="Unmapped"
        )
    )
    assert get_quotes(record) == ["Plain words", "One two three four five"]


def test_symbol_codes_in_the_private_use_area_are_decoded(pdf, read_page):
    pdf.add_font("Private", {"\xb3": "\uf0b3"}, base_font="Symbol")
    content = r"BT /Helvetica 30 Tf 100 600 Td (pH ) Tj /Private 30 Tf (\263) Tj /Helvetica 30 Tf ( 7) Tj ET"
    assert get_quotes(read_page(content)) == ["pH ≥ 7"]


@pytest.mark.parametrize("ligature", ["\u0644\u0627", "\ufefb"])
def test_a_lam_alef_ligature_reads_in_order(pdf, read_page, ligature):
    pdf.add_font("Arabic", {"a": "\u0645", "b": ligature, "c": "\u0633"})
    assert get_quotes(read_page(format_text("abc", font="Arabic"))) == ["سلام"]


def test_a_vowel_sign_in_visual_order_is_not_quoted(pdf, read_page):
    pdf.add_font("Hindi", {"a": "\u093f", "b": "\u0915", "c": "\u0924"})
    assert get_quotes(read_page(format_lines("cabc", "bc", font="Hindi"))) == ["कत"]


def test_letter_spacing_never_changes_the_words(read_page):
    rng = random.Random(0)
    texts, content = [], ""
    for row in range(20):
        words = rng.sample(["WINTER", "timetable", "Our", "team", "of", "Quarter", "A", "2024"], 3)
        texts.append(" ".join(words))
        spacing = rng.randint(100, 500)  # thousandths of an em
        if row % 2:  # as TeX writes it, with no space characters
            operands = f" -{2 * spacing + 280} ".join(
                f" -{spacing} ".join(f"({letter})" for letter in word) for word in words
            )
            content += format_text(operands, y=690 - 34 * row, size=20)
        else:
            content += f"q {spacing / 50} Tc {format_text(texts[-1], y=690 - 34 * row, size=20)} Q\n"
    assert get_quotes(read_page(content)) == texts


def test_equally_spaced_digits_and_operators_keep_their_spaces(read_page):
    lines = [" -330 ".join(f"({character})" for character in text) for text in ("12345", "x=y+z")]
    assert get_quotes(read_page(format_lines(*lines))) == ["1 2 3 4 5", "x = y + z"]


def test_overprinted_text_without_tags_is_dropped(read_page):
    pile = "".join(format_text(text, y=400) for text in ("Which river is longest?", "Well done, blue team"))
    shadowed = f"q 0.6 g {format_text('Quiz time', 104, 596)} Q {format_text('Quiz time')}"
    assert get_quotes(read_page(shadowed + pile)) == ["Quiz time"]


def test_annotations_are_drawn_and_labelled_as_a_viewer_shows_them(pdf, read_page):
    def add_note(text, y, flags=4, background=""):
        return pdf.add_annotation(
            f"/Subtype /FreeText /F {flags}", (96, y - 10, 500, y + 35), background + format_text(text, 4, 10)
        )

    record = read_page(
        format_text("Site plan", y=650) + format_text("Opens in March", y=300),
        [
            pdf.add_annotation("/Subtype /Link /A << /S /URI /URI (https://example.org) >>", (96, 640, 300, 680)),
            pdf.add_annotation("/Subtype /Highlight /C [1 1 0] /QuadPoints [96 680 300 680 96 640 300 640]", (96, 640, 300, 680)),
            add_note("Gate moved north", 550),
            pdf.add_annotation("/Subtype /Widget /FT /Tx /T (team) /V (Blue team) /DA (/Helvetica 24 Tf 0 g)", (96, 440, 400, 480)),
            add_note("Opens in June", 300, background="1 g 0 0 404 45 re f 0 g "),
            add_note("Hidden", 200, flags=2),
            add_note("Only in print", 100, flags=36),
        ],
    )  # fmt: skip
    assert get_quotes(record) == ["Site plan", "Gate moved north", "Blue team", "Opens in June"]
    assert [item.type for item in record.items].count("reference_link") == 1
    assert tuple(get_pixels(record)[60, 280]) == (255, 255, 0)


@pytest.mark.parametrize(("row_count", "column_count"), [(2, 1), (7, 1), (120, 1), (1, 4), (3, 3)])
def test_strips_and_tiles_form_one_picture(pdf, read_page, row_count, column_count):
    photo = generate_photo(row_count)
    content = "".join(
        pdf.add_image(photo[top:bottom, left:right], (200 + left, 100 + top, 200 + right, 100 + bottom))
        for top, bottom in pairwise(np.linspace(0, 360, row_count + 1).astype(int))
        for left, right in pairwise(np.linspace(0, 480, column_count + 1).astype(int))
    )
    assert get_boxes(read_page(content)) == [PICTURE_BOX]


def test_different_pictures_that_touch_stay_separate(pdf, read_page):
    boxes = [PICTURE_BOX, (680, 100, 1160, 460)]
    content = "".join(pdf.add_image(generate_photo(seed), box) for seed, box in enumerate(boxes))
    assert get_boxes(read_page(content)) == boxes


def test_a_shadow_and_a_reflection_are_not_pictures(pdf, read_page):
    photo, fade = generate_photo(0), np.linspace(130, 0, 120)[:, None].repeat(480, 1)
    content = (
        pdf.add_image(np.zeros((8, 8, 3)), (210, 110, 690, 470), alpha=np.full((8, 8), 100))
        + pdf.add_image(photo[:-121:-1], (200, 460, 680, 580), alpha=fade)
        + pdf.add_image(photo, PICTURE_BOX)
    )
    assert get_boxes(read_page(content)) == [PICTURE_BOX]
