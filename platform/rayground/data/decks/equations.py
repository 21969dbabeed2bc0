"""Rewrites PowerPoint equations (OMML) into content that LibreOffice draws. It would omit them otherwise."""

import copy
import unicodedata
from collections.abc import Iterator
from itertools import groupby

from lxml import etree

from rayground.data.decks.ooxml import NAMESPACES, find_all, find_first

type Run = tuple[str, int]  # text and baseline offset, in DrawingML's thousandths of a percent

SUPERSCRIPT, SUBSCRIPT = 30_000, -25_000
# PowerPoint stores variables as mathematical italic letters, which few fonts have.
_MATH_LETTERS = {code: unicodedata.normalize("NFKC", chr(code)) for code in (0x210E, *range(0x1D400, 0x1D800))}


def replace_equations(root: etree._Element) -> bool:
    """Returns whether `root` changed.

    A shape that holds only equations becomes the picture that PowerPoint stored for it. Any other equation becomes
    text in linear notation, so that the words around it remain text.
    """
    if not find_all(root, ".//a14:m"):
        return False
    for alternatives in find_all(root, ".//mc:AlternateContent[mc:Choice//a14:m]"):
        choice, fallback = find_first(alternatives, "mc:Choice"), find_first(alternatives, "mc:Fallback[p:sp//a:blip]")
        has_text = bool(find_all(choice, ".//a:t[normalize-space()]"))
        for shape in list(choice if has_text or fallback is None else fallback):
            alternatives.addprevious(shape)
        alternatives.getparent().remove(alternatives)
    for equation in find_all(root, ".//a14:m"):
        properties = find_first(equation, ".//m:r/a:rPr")
        if properties is None:
            properties = find_first(equation, "../a:r/a:rPr")
        for baseline, runs in groupby(_linearize(equation, 0), key=lambda run: run[1]):
            equation.addprevious(_build_run("".join(text for text, _ in runs), baseline, properties))
        equation.getparent().remove(equation)
    return True


def _build_run(text: str, baseline: int, properties: etree._Element | None) -> etree._Element:
    namespace = NAMESPACES["a"]
    run = etree.Element(f"{{{namespace}}}r")
    run.append(etree.Element(f"{{{namespace}}}rPr") if properties is None else copy.deepcopy(properties))
    run[0].set("baseline", str(baseline))
    for font in find_all(run[0], "a:latin"):  # A substitute for Cambria Math can triple the line height.
        run[0].remove(font)
    etree.SubElement(run, f"{{{namespace}}}t").text = unicodedata.normalize("NFC", text.translate(_MATH_LETTERS))
    return run


def _linearize(node: etree._Element, baseline: int) -> Iterator[Run]:
    """The element names and default characters are those of ECMA-376 part 1, section 22.1."""
    name = etree.QName(node).localname

    def get_property(key: str, default: str) -> str:
        return next(iter(find_all(node, f"m:{name}Pr/m:{key}/@m:val")), default)

    def join_children(path: str, separator: str = "") -> Iterator[Run]:
        for index, child in enumerate(find_all(node, path)):
            if index and separator:
                yield separator, baseline
            yield from _linearize(child, baseline)

    match name:
        case "t":
            yield node.text or "", baseline
        case "f":
            yield from _parenthesize(join_children("m:num"), baseline)
            yield "¦" if get_property("type", "bar") == "noBar" else "/", baseline
            yield from _parenthesize(join_children("m:den"), baseline)
        case "sup" | "sub" | "deg" | "lim" if find_all(node, ".//m:t"):
            is_subscript = name == "sub" or node.getparent().tag.endswith("}limLow")
            if baseline:  # DrawingML has one level of scripts.
                yield "_" if is_subscript else "^", baseline
                yield from _parenthesize(join_children("m:*"), baseline)
            else:
                for child in find_all(node, "m:*"):
                    yield from _linearize(child, SUBSCRIPT if is_subscript else SUPERSCRIPT)
        case "rad":
            yield from join_children("m:deg")
            yield "√", baseline
            yield from _parenthesize(join_children("m:e"), baseline)
        case "d":
            yield get_property("begChr", "("), baseline
            yield from join_children("m:e", get_property("sepChr", "|"))
            yield get_property("endChr", ")"), baseline
        case "nary":
            yield get_property("chr", "∫"), baseline
            yield from join_children("m:sub | m:sup")
            yield " ", baseline
            yield from join_children("m:e")
        case "acc" | "bar":
            yield from join_children("m:e")
            yield get_property("chr", "\u0302" if name == "acc" else "\u0305"), baseline
        case "func":
            yield from join_children("m:fName | m:e", " ")
        case "mr":
            yield from join_children("m:e", ", ")
        case "eqArr" | "oMathPara" | "m" if node.tag.startswith(f"{{{NAMESPACES['m']}"):
            yield from join_children("m:e | m:oMath | m:mr", "; ")
        case _:
            yield from join_children("m:*")


def _parenthesize(operand: Iterator[Run], baseline: int) -> list[Run]:
    """Adds parentheses unless the operand is one number or one symbol."""
    runs = list(operand)
    text = "".join(text for text, offset in runs if offset == baseline)
    return runs if len(text) == 1 or text.isdecimal() else [("(", baseline), *runs, (")", baseline)]
