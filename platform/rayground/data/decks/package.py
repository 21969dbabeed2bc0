"""Checks on a deck's file before LibreOffice sees it, and removal of its links to anything outside it."""

import re
import shutil
import struct
import zipfile
from pathlib import Path

import olefile
from lxml import etree

from rayground.data.decks.equations import replace_equations
from rayground.data.decks.office import BASE_SUFFIXES
from rayground.data.decks.ooxml import parse_part
from rayground.errors import UserError

MAX_UNPACKED_BYTES = 8 * 2**30
MAX_XML_BYTES = 512 * 2**20  # all XML parts together
_OLE = b"\xd0\xcf\x11\xe0"
_HREF = "{http://www.w3.org/1999/xlink}href"
# From [MS-PPT] and [MS-ODRAW]: tables of shape properties; the flags that make a shape's picture, fill or line
# a link; and the containers of movies, sounds and linked objects, whose strings are paths.
_PROPERTY_TABLES, _LINK_FLAGS = (0xF00B, 0xF121, 0xF122), (0x106, 0x188, 0x1C7)
_LINKING_CONTAINERS, _STRING = (0x1005, 0x0FCE), 0x0FBA
_SLIDE_PART = re.compile(r"/slide(s|Layouts|Masters)/[^/]+\.xml$")


def make_safe(deck: Path) -> None:
    """Raises UserError for a deck that must not be opened. Rewrites one that has external links or equations."""
    with deck.open("rb") as file:
        is_ole = file.read(4) == _OLE
    if BASE_SUFFIXES[deck.suffix] == ".ppt":
        if not is_ole:
            raise UserError(f"it is corrupt, or not a {deck.suffix} file")
        _cut_binary_links(deck)
        return
    if is_ole:
        raise UserError(f"it is encrypted, or a .ppt file named {deck.suffix}")
    with zipfile.ZipFile(deck) as archive:
        _check_contents(archive)
        changed = {name: xml for name in archive.namelist() if (xml := _rewrite_part(archive, name))}
        if not changed:
            return
        with zipfile.ZipFile(deck.with_suffix(".new"), "w") as copy:
            for name in archive.namelist():
                if name in changed:
                    copy.writestr(name, changed[name])
                else:
                    with (
                        archive.open(name) as source,
                        copy.open(name, "w", force_zip64=archive.getinfo(name).file_size > 2**30) as target,
                    ):
                        shutil.copyfileobj(source, target)
    deck.with_suffix(".new").replace(deck)


def _check_contents(archive: zipfile.ZipFile) -> None:
    parts = archive.infolist()
    xml = [part for part in parts if part.filename.lower().endswith((".xml", ".rels"))]
    for what, counted, limit in (("", parts, MAX_UNPACKED_BYTES), (" of XML", xml, MAX_XML_BYTES)):
        if sum(part.file_size for part in counted) > limit:
            raise UserError(f"it unpacks to more than the limit of {limit / 2**30:g} GB{what}")
    manifest = "META-INF/manifest.xml"
    if any(part.flag_bits & 1 for part in parts) or (
        manifest in archive.namelist() and b"encryption-data" in archive.read(manifest)
    ):
        raise UserError("it is encrypted")


def _rewrite_part(archive: zipfile.ZipFile, name: str) -> bytes | None:
    """The part without external links and equations, or None if it has none. Hyperlinks stay: nothing follows them."""
    if name.lower().endswith(".rels"):
        root = parse_part(archive, name)
        outside = [link for link in root if link.get("TargetMode", "").lower() == "external"]
        links = [link for link in outside if not link.get("Type", "").endswith("/hyperlink")]
        for link in links:
            root.remove(link)
        is_changed = bool(links)
    elif name.endswith(("content.xml", "styles.xml")):
        root = parse_part(archive, name)
        links = [
            link
            for link in root.iterfind(f".//*[@{_HREF}]")
            if re.search(r":|^[/\\]|\.\.[/\\]", link.get(_HREF))
            and etree.QName(link).localname not in ("a", "event-listener")
        ]
        for link in links:
            link.set(_HREF, "")
        is_changed = bool(links)
    elif _SLIDE_PART.search(name) and b"oMath" in archive.read(name):
        root = parse_part(archive, name)
        is_changed = replace_equations(root)
    else:
        return None
    return etree.tostring(root, xml_declaration=True, encoding="UTF-8") if is_changed else None


def _cut_binary_links(deck: Path) -> None:
    """A .ppt is a stream of nested records. Links are overwritten in place, so that no offset changes."""
    name = "PowerPoint Document"
    try:
        with olefile.OleFileIO(str(deck), write_mode=True) as file:
            if file.exists("EncryptedSummary"):
                raise UserError("it is encrypted")
            original = file.openstream(name).read()
            data, at, linking_until = bytearray(original), 0, 0
            while at + 8 <= len(data):
                header, kind, length = struct.unpack_from("<HHI", data, at)
                at, end = at + 8, min(at + 8 + length, len(data))
                if kind in _LINKING_CONTAINERS:
                    linking_until = end
                elif kind == _STRING and at < linking_until:
                    data[at:end] = bytes(end - at)
                elif kind in _PROPERTY_TABLES:
                    for entry in range(at, min(at + 6 * (header >> 4), end - 5), 6):
                        if struct.unpack_from("<H", data, entry)[0] & 0x3FFF in _LINK_FLAGS:
                            data[entry + 2 : entry + 6] = bytes(4)
                at = at if header & 0xF == 0xF else end  # A container's children follow its header.
            if data != original:
                file.write_stream(name, bytes(data))
    except (OSError, ValueError) as error:
        raise UserError(f"it is corrupt: {error}") from None
