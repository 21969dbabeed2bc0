"""Pictures with effects and chart axes, and the file formats that hold them."""

import re
import shutil
import zipfile

import pytest
from pptx.chart.data import CategoryChartData
from pptx.dml.color import RGBColor
from pptx.enum.chart import XL_CHART_TYPE, XL_TICK_LABEL_POSITION
from pptx.oxml import parse_xml
from pptx.oxml.ns import nsdecls
from pptx.util import Inches, Pt

from rayground.data.decks.worker import SUFFIXES
from rayground.geometry import Box
from tests.support import decks
from tests.support.decks import get_quotes, read_records

SHADOW = '<a:outerShdw blurRad="{}" dist="{}" dir="2700000"><a:prstClr val="black"><a:alpha val="{}"/></a:prstClr></a:outerShdw>'
GLOW = '<a:glow rad="228600"><a:srgbClr val="00FF00"><a:alpha val="40000"/></a:srgbClr></a:glow>'
SOFT_EDGE = '<a:softEdge rad="63500"/>'
EFFECTS = {
    "shadow": SHADOW.format(50800, 38100, 40000),
    "distant_shadow": SHADOW.format(0, 900000, 40000),
    "opaque_shadow": SHADOW.format(0, 240000, 100000),
    "glow": GLOW,
    "soft_edge": SOFT_EDGE,
    "reflection": '<a:reflection stA="52000" endA="300" endPos="35000" dir="5400000" sy="-100000" algn="bl"/>',
    "all": GLOW + SHADOW.format(50800, 240000, 40000) + SOFT_EDGE,
}
PICTURE_BOX = Box(144, 240, 528, 528)
CONTENT_TYPES = {
    ".ppsx": "openxmlformats-officedocument.presentationml.slideshow.main",
    ".potx": "openxmlformats-officedocument.presentationml.template.main",
    ".pptm": "ms-powerpoint.presentation.macroEnabled.main",
    ".ppsm": "ms-powerpoint.slideshow.macroEnabled.main",
    ".potm": "ms-powerpoint.template.macroEnabled.main",
}


def add_effect(picture, effect):
    picture._element.spPr.append(parse_xml(f"<a:effectLst {nsdecls('a')}>{effect}</a:effectLst>"))


def add_picture(shapes, effect):
    picture = decks.add_picture(shapes, (255, 0, 0), 1.5, 2.5, 4, 3)
    add_effect(picture, effect)
    return picture


def add_chart(shapes, kind, grouped=False):
    """The category labels have the first ink, and the value labels the second."""
    data = CategoryChartData()
    if grouped:
        for year, quarters in (("2023", ("Q3", "Q4")), ("2024", ("Q1", "Q2"))):
            category = data.add_category(year)
            for quarter in quarters:
                category.add_sub_category(quarter)
    else:
        data.categories = ["North", "South", "East", "West"]
    data.add_series("Units", [120, 80, 150, 60])
    data.add_series("Margin", [0.2, 0.5, 0.3, 0.1])
    chart = shapes.add_chart(kind, *map(Inches, (1, 0.5, 10, 6.4)), data).chart
    for axis, ink in zip((chart.category_axis, chart.value_axis), decks.INKS, strict=False):
        axis.tick_labels.font.size, axis.tick_labels.font.color.rgb = Pt(24), RGBColor(*ink)
    for series in chart.series:
        series.format.fill.solid()
        series.format.fill.fore_color.rgb = RGBColor(128, 128, 128)
    return chart


def add_secondary_axis(chart):
    """Moves the last series to a right axis, whose labels have the third ink."""
    plot_area, series = chart._chartSpace.chart.plotArea, chart.series[-1]._element
    plot = parse_xml(
        f'<c:lineChart {nsdecls("c")}><c:grouping val="standard"/><c:axId val="11"/><c:axId val="12"/></c:lineChart>'
    )
    series.getparent().addnext(plot)
    plot.insert(1, series)
    font = f'<a:defRPr sz="2400"><a:solidFill><a:srgbClr val="{RGBColor(*decks.INKS[2])}"/></a:solidFill></a:defRPr>'
    for name, content in (
        ("catAx", '<c:axId val="11"/><c:scaling/><c:delete val="1"/><c:axPos val="b"/><c:crossAx val="12"/>'),
        ("valAx", f'<c:axId val="12"/><c:scaling/><c:delete val="0"/><c:axPos val="r"/><c:txPr><a:bodyPr/><a:p><a:pPr>{font}</a:pPr></a:p></c:txPr><c:crossAx val="11"/><c:crosses val="max"/>'),
    ):  # fmt: skip
        plot_area.append(parse_xml(f"<c:{name} {nsdecls('c', 'a')}>{content}</c:{name}>"))


def copy_package(source, target, edit):
    with zipfile.ZipFile(source) as archive, zipfile.ZipFile(target, "w") as copy:
        for name in archive.namelist():
            copy.writestr(name, edit(archive.read(name)))
    return target


def get_boxes(record, item_type="image"):
    return [item.box for item in record.items if item.type == item_type]


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    """Each case's record, by the suffix of the file that it was read from."""
    deck, names = decks.new_deck(), []

    def add_slide(name):
        names.append(name)
        return decks.new_slide(deck).shapes

    for name, effect in EFFECTS.items():
        add_picture(add_slide(name), effect)
    add_picture(add_slide("grouped").add_group_shape().shapes, EFFECTS["shadow"])
    add_picture(add_slide("border"), EFFECTS["shadow"]).line.color.rgb = RGBColor(0, 0, 255)
    shapes = add_slide("strips")
    for index in range(3):
        decks.add_picture(shapes, (255, 0, 0), 1.5, 2.5 + index, 4, 1)
    shapes = add_slide("alt_text")
    for x, text in ((1, "A red barn"), (3, "A red door"), (5, "A red car")):
        picture = decks.add_picture(shapes, (255, 0, 0), x, 1, 1, 1)
        picture._element.nvPicPr.cNvPr.set("descr", text)
        add_effect(picture, EFFECTS["shadow"])

    add_secondary_axis(add_chart(add_slide("secondary_axis"), XL_CHART_TYPE.COLUMN_CLUSTERED))
    add_chart(add_slide("levels"), XL_CHART_TYPE.COLUMN_CLUSTERED, grouped=True)
    add_chart(add_slide("bar_levels"), XL_CHART_TYPE.BAR_CLUSTERED, grouped=True)
    chart = add_chart(add_slide("labels_on_right"), XL_CHART_TYPE.COLUMN_CLUSTERED)
    chart.value_axis.tick_label_position = XL_TICK_LABEL_POSITION.HIGH

    path = tmp_path_factory.mktemp("graphics") / "deck.pptx"
    deck.save(path)
    records = {".pptx": read_records(path)}
    records[".pdf"] = read_records(shutil.copy(path.with_suffix(".pdf"), path.with_name("export.pdf")))
    return {suffix: dict(zip(names, pages, strict=True)) for suffix, pages in records.items()}


@pytest.mark.parametrize("suffix", [".pptx", ".pdf"])
@pytest.mark.parametrize("case", [*EFFECTS, "grouped", "border", "strips"])
def test_a_picture_is_one_item_without_its_effects(slides, suffix, case):
    (box,) = get_boxes(slides[suffix][case])
    assert box == pytest.approx(PICTURE_BOX, abs=5 if SOFT_EDGE in EFFECTS.get(case, "") else 2)


def test_a_picture_with_a_shadow_keeps_its_alt_text(slides):
    assert "A red door" in get_quotes(slides[".pptx"]["alt_text"])


@pytest.mark.parametrize(
    ("case", "names"),
    [
        ("secondary_axis", ["horizontal", "left vertical", "right vertical"]),
        ("levels", ["horizontal", "vertical"]),
        ("bar_levels", ["vertical", "horizontal"]),
        ("labels_on_right", ["horizontal", "vertical"]),
    ],
)
def test_each_axis_has_its_own_name_and_all_its_labels(slides, case, names):
    record = slides[".pptx"][case]
    boxes = {
        match[1]: item.box for item in record.items if (match := re.match("the (.*) axis labels", item.description))
    }
    pixels = decks.get_pixels(record)
    assert boxes == {
        name: pytest.approx(decks.of_ink(ink)(pixels), abs=3) for name, ink in zip(names, decks.INKS, strict=False)
    }


@pytest.fixture
def plain_deck(tmp_path):
    deck = decks.new_deck()
    shapes = decks.new_slide(deck).shapes
    decks.add_text(shapes, "Budget for the depot")
    add_picture(shapes, "")
    deck.save(tmp_path / "plain.pptx")
    return tmp_path / "plain.pptx"


def assert_is_plain_deck(records):
    (record,) = records
    assert get_quotes(record) == ["Budget for the depot"]
    assert get_boxes(record) == [pytest.approx(PICTURE_BOX, abs=2)]


def test_a_strict_deck_is_read(plain_deck):
    transitional = re.compile(rb"schemas.openxmlformats.org/(drawingml|presentationml|officeDocument)/2006")
    path = copy_package(
        plain_deck, plain_deck.with_stem("strict"), lambda data: transitional.sub(rb"purl.oclc.org/ooxml/\1", data)
    )
    assert_is_plain_deck(read_records(path))


@pytest.mark.parametrize("suffix", [*CONTENT_TYPES, ".pps", ".pot", ".otp"])
def test_shows_templates_and_macro_enabled_decks_are_read(plain_deck, suffix):
    assert suffix in SUFFIXES
    path = plain_deck.with_name(f"deck{suffix}")
    if suffix in CONTENT_TYPES:
        plain_type = b"openxmlformats-officedocument.presentationml.presentation.main"
        copy_package(plain_deck, path, lambda data: data.replace(plain_type, CONTENT_TYPES[suffix].encode()))
    else:
        export_filter = {
            ".pps": "MS PowerPoint 97 AutoPlay",
            ".pot": "MS PowerPoint 97 Vorlage",
            ".otp": "impress8_template",
        }
        decks.get_converter().convert(plain_deck, f"{suffix[1:]}:{export_filter[suffix]}").rename(path)
    assert_is_plain_deck(read_records(path))
