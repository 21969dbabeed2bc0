"""Quoted text equals what a slide shows. One deck is converted once, with a slide for each case."""

import shutil

import pytest
from lxml import etree
from pptx.oxml import parse_xml
from pptx.oxml.ns import nsdecls

from tests.support import decks
from tests.support.decks import get_quotes, read_records

NAMESPACES = {
    "a": "http://schemas.openxmlformats.org/drawingml/2006/main",
    "a14": "http://schemas.microsoft.com/office/drawing/2010/main",
    "m": "http://schemas.openxmlformats.org/officeDocument/2006/math",
    "mc": "http://schemas.openxmlformats.org/markup-compatibility/2006",
}
RIGHT_TO_LEFT = ["الإعلان عن الأسعار", "لا سلام (بالله) 25% مُحَمَّد", "نستخدم Python 3 في العمل.", "سلام، می\u200cخواهم ۱۲۳ گل", "שלום (עולם) 12-34"]  # fmt: skip # noqa: RUF001
LEFT_TO_RIGHT = ["हिन्दी की किताब कार्यक्रम", "தமிழ் கொடு", "ภาษาไทย น้ำ ที่นี่", "Tiếng Việt office", "Hi ☺ there", "We say שלום לכולם today"]  # fmt: skip
SYMBOL, WINGDINGS = (f'<a:sym typeface="{name}" charset="2"/>' for name in ("Symbol", "Wingdings"))


def format_run(text, attributes='sz="2800"', font=""):
    return f"<a:r><a:rPr {attributes}>{font}</a:rPr><a:t>{text}</a:t></a:r>"


def format_script(text, baseline=30000):
    return format_run(text, f'sz="2800" baseline="{baseline}"')


def format_math(name, **children):
    runs = "".join(f"<m:{key}><m:r><m:t>{text}</m:t></m:r></m:{key}>" for key, text in children.items())
    return f"<m:{name}>{runs}</m:{name}>"


# For each case, the content of each paragraph and its expected quote, or None.
CASES = {
    "right_to_left": [('<a:pPr rtl="1"/>' + format_run(text), text) for text in RIGHT_TO_LEFT],
    "left_to_right": [(format_run(text), text) for text in LEFT_TO_RIGHT],
    "letter_spacing": [
        (format_run(text, f'sz="{size}" spc="{spacing}"'), text)
        for text, size, spacing in [
            ("NEXT QUARTER", 1400, 300),
            ("Thank you all", 2800, 1000),
            ("OUR TEAM", 1200, 1200),
            ("Plan A or B", 2000, 600),
            ("2024", 2000, 800),
            ("Привет мир", 2000, 600),
            ("A B C D E", 2000, 0),
        ]
    ],
    "scripts": [
        (format_run("About 10") + format_script("6") + format_run(" cells"), "About 10⁶ cells"),
        (format_run("About 106 cells"), "About 106 cells"),
        (format_run("Sales rose in 2024") + format_script("1", 50000), "Sales rose in 2024¹"),
        (format_run("CO") + format_script("2", -25000) + format_run(" per m") + format_script("-2"), "CO₂ per m⁻²"),
        (format_run("Grows as 2") + format_script("n+1"), "Grows as 2^(n+1)"),
        (format_run("On the 4") + format_script("th"), "On the 4th"),
    ],
    "symbol_fonts": [
        (format_run("Dose 20 ") + format_run("m", font='<a:latin typeface="Symbol" charset="2"/>') + format_run("g"), "Dose 20 μg"),
        (format_run("Keep pH ") + format_run("\uf0b3", font=SYMBOL) + format_run(" 7"), "Keep pH ≥ 7"),
        (format_run("\uf062", font=SYMBOL) + format_run(" = 0.05"), "β = 0.05"),
        (format_run("Draft ") + format_run("\uf0e0", font=WINGDINGS) + format_run(" Final"), None),
        (format_run("\uf0fc", font=WINGDINGS) + format_run(" Checked"), "Checked"),
    ],
    "equations": [
        (format_run(f"Case {index} is ") + f"<a14:m><m:oMath>{math}</m:oMath></a14:m>", f"Case {index} is {expected}")
        for index, (math, expected) in enumerate([
            ("<m:r><m:t>\U0001d463=d/t</m:t></m:r>", "v=d/t"),
            (format_math("f", num="a+b", den="2"), "(a+b)/2"),
            (format_math("sSup", e="x", sup="2"), "x²"),
            (format_math("rad", deg="", e="x+1"), "√(x+1)"),
        ])
    ],
}  # fmt: skip
PILE = ["Which river is the longest?", "Answer: it depends on the source", "Well done to the blue team"]


def wrap_in_alternate_content(shape):
    """As PowerPoint stores a shape that has an equation."""
    declarations = " ".join(f'xmlns:{prefix}="{NAMESPACES[prefix]}"' for prefix in ("mc", "a14"))
    wrapper = parse_xml(f'<mc:AlternateContent {declarations}><mc:Choice Requires="a14"/></mc:AlternateContent>')
    shape._element.addprevious(wrapper)
    wrapper[0].append(shape._element)
    return wrapper


def add_paragraph(shapes, content, y):
    shape = decks.add_text(shapes, "", y=y, width=11)
    paragraph = shape.text_frame.paragraphs[0]._p
    declarations = " ".join(f'xmlns:{prefix}="{NAMESPACES[prefix]}"' for prefix in ("a", "a14", "m"))
    paragraph.getparent().replace(paragraph, parse_xml(f"<a:p {declarations}>{content}</a:p>"))
    return wrap_in_alternate_content(shape) if "oMath" in content else None


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    """Each case's record, by the suffix of the file that it was read from."""
    deck = decks.new_deck()
    for paragraphs in CASES.values():
        shapes = decks.new_slide(deck).shapes
        for row, (content, _) in enumerate(paragraphs):
            add_paragraph(shapes, content, 0.3 + row)

    shapes = decks.new_slide(deck).shapes
    decks.add_text(shapes, "Quiz time", y=0.3)
    for text in PILE:
        decks.add_text(shapes, text, y=2, width=9)
    decks.add_text(shapes, "Step 1", y=3.5)
    decks.add_text(shapes, "Step 7", y=3.5)
    decks.add_text(shapes, "DRAFT COPY", y=4.8, size=48, colour=(225, 225, 225))
    decks.add_text(shapes, "Over a watermark", y=5)

    shapes = decks.new_slide(deck).shapes
    decks.add_text(shapes, "Ratio", y=5)
    picture = decks.add_picture(shapes, (255, 0, 0), 1, 1, 4, 2)._element
    picture.getparent().remove(picture)
    fallback = decks.add_text(shapes, " ", y=1, width=4)._element
    fill = parse_xml(f"<a:blipFill {nsdecls('a')}/>")
    fill.extend(list(picture.blipFill))
    fallback.spPr.replace(fallback.spPr[-1], fill)
    wrapper = add_paragraph(shapes, f"<a14:m><m:oMath>{format_math('f', num='a', den='b')}</m:oMath></a14:m>", 1)
    etree.SubElement(wrapper, f"{{{NAMESPACES['mc']}}}Fallback").append(fallback)

    path = tmp_path_factory.mktemp("text") / "deck.pptx"
    deck.save(path)
    records = {".pptx": read_records(path)}
    records[".pdf"] = read_records(shutil.copy(path.with_suffix(".pdf"), path.with_name("export.pdf")))
    names = [*CASES, "pile", "equation_picture"]
    return {suffix: dict(zip(names, pages, strict=True)) for suffix, pages in records.items()}


@pytest.mark.parametrize("case", CASES)
def test_a_deck_quotes_what_the_slide_shows(slides, case):
    assert get_quotes(slides[".pptx"][case]) == [quote for _, quote in CASES[case] if quote]


@pytest.mark.parametrize("case", ["right_to_left", "left_to_right", "letter_spacing", "scripts"])
def test_a_pdf_gives_the_same_quotes_without_the_xml(slides, case):
    assert get_quotes(slides[".pdf"][case]) == [quote for _, quote in CASES[case]]


def test_a_pdf_does_not_quote_a_substituted_symbol_font(slides):
    assert get_quotes(slides[".pdf"]["symbol_fonts"]) == ["Checked"]


@pytest.mark.parametrize("suffix", [".pptx", ".pdf"])
def test_overprinted_text_is_dropped(slides, suffix):
    assert get_quotes(slides[suffix]["pile"]) == ["Quiz time", "Over a watermark"]


def test_a_shape_with_only_an_equation_is_drawn_from_its_stored_picture(slides):
    assert (decks.get_pixels(slides[".pptx"]["equation_picture"])[110:140, 110:460] == (255, 0, 0)).all()
