"""Parsing and querying the XML parts of a deck."""

import posixpath
import re
import zipfile
from typing import Any

from lxml import etree

_SCHEMAS = "http://schemas.openxmlformats.org"
NAMESPACES = {
    "a": f"{_SCHEMAS}/drawingml/2006/main",
    "a14": "http://schemas.microsoft.com/office/drawing/2010/main",
    "c": f"{_SCHEMAS}/drawingml/2006/chart",
    "m": f"{_SCHEMAS}/officeDocument/2006/math",
    "mc": f"{_SCHEMAS}/markup-compatibility/2006",
    "p": f"{_SCHEMAS}/presentationml/2006/main",
    "r": f"{_SCHEMAS}/officeDocument/2006/relationships",
}
_STRICT_NAMESPACE = re.compile(rb"""(xmlns(?::[\w.-]+)?\s*=\s*["'])http://purl\.oclc\.org/ooxml/(\w+)/""")
_PARSER = etree.XMLParser(resolve_entities=False, no_network=True)


def parse_part(archive: zipfile.ZipFile, name: str) -> etree._Element:
    """Maps the namespaces of Strict Open XML to the transitional ones, so that one query serves both."""
    xml = _STRICT_NAMESPACE.sub(rb"\1" + _SCHEMAS.encode() + rb"/\2/2006/", archive.read(name))
    return etree.fromstring(xml, _PARSER)


def find_all(element: Any, path: str) -> list[Any]:
    return list(element.xpath(path, namespaces=NAMESPACES))


def find_first(element: Any, path: str) -> Any:
    return next(iter(find_all(element, path)), None)


def read_relationships(archive: zipfile.ZipFile, part: str) -> dict[str, tuple[str, str]]:
    """Maps each relationship id of `part` to its type and the name of its target."""
    directory, name = posixpath.split(part)
    relationships = posixpath.join(directory, "_rels", f"{name}.rels")
    if part and relationships not in archive.NameToInfo:  # Only the package itself must have relationships.
        return {}
    return {
        link.get("Id"): (
            link.get("Type").rpartition("/")[2],
            posixpath.normpath(posixpath.join(directory, link.get("Target"))).lstrip("/"),
        )
        for link in parse_part(archive, relationships)
    }
