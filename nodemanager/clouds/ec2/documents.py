"""Parses EC2's XML. A large reply can be parsed in parts, so that those known from before are skipped."""

import hashlib
import re
from collections.abc import Iterable
from functools import reduce
from xml.etree.ElementTree import Element, ParseError, fromstring, tostring

_ROOT_NAMESPACE = re.compile(r'(<\w+) xmlns="[^"]*"')
_UNPARSED = "nodemanager-unparsed"


def parse(text: str) -> Element:
    """Parse XML and drop its namespaces, on which EC2 and its imitations differ."""
    text = _ROOT_NAMESPACE.sub(r"\1", text[:500], 1) + text[500:]  # Spares a large listing the loop below.
    try:
        root = fromstring(text)
    except (ParseError, ValueError):
        return Element("unreadable")
    if "xmlns" in text:
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
    return root


def parse_around(text: str, tag: str) -> Element:
    """Parse XML, but for the content of each element with this tag, which is left for `parsed`."""
    head, *sections = text.split(f"<{tag}>")
    outline = [head]
    contents: list[str] = []
    for section in sections:
        content, closed, rest = section.rpartition(f"</{tag}>")
        if not closed:
            return parse(text)
        outline.append(f'<{tag} {_UNPARSED}="{len(contents)}"/>{rest}')
        contents.append(content)
    root = parse("".join(outline))
    for element in root.iter(tag):
        if place := element.get(_UNPARSED):
            element.text = contents[int(place)]
    return root


def digest(element: Element) -> bytes:
    """Return a digest of the element's content, whether or not that has been parsed."""
    content = (element.text or "").encode() if element.get(_UNPARSED) else tostring(element)
    return hashlib.sha256(content).digest()


def parsed(element: Element, unwanted: Iterable[str]) -> Element:
    """Return the element with its content parsed. Raises ValueError if that is not XML.

    Elements with the `unwanted` tags may be left out.
    """
    if not element.get(_UNPARSED):
        return element
    whole = parse(f"<{element.tag}>{reduce(_without, unwanted, element.text or '')}</{element.tag}>")
    if whole.tag != element.tag:
        raise ValueError
    return whole


def _without(text: str, tag: str) -> str:
    """Cut out the elements with this tag. If one is not closed, nothing is cut, and so parsing fails."""
    head, *sections = text.split(f"<{tag}>")
    cuts = [section.partition(f"</{tag}>") for section in sections]
    return head + "".join(rest for _, _, rest in cuts) if all(closed for _, closed, _ in cuts) else text
