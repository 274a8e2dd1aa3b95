"""Builds the page as a tree, so that no text is ever read as markup."""

from xml.etree.ElementTree import Element, SubElement

_JOINERS = "\u200c\u200d"  # Unprintable, but Persian and Indic spelling need them.


def printable(text: str) -> str:
    """Puts `?` for characters that would hide, break or reorder what is around them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in _JOINERS else "?" for c in text)


def add(parent: Element, tag: str, text: str = "", /, **attributes: object) -> Element:
    """Appends an element. `class_` gives `class`, and `aria_label` gives `aria-label`."""
    named = {name.rstrip("_").replace("_", "-"): str(x) for name, x in attributes.items()}
    child = SubElement(parent, tag, {name: value for name, value in named.items() if value})
    child.text = printable(text)
    return child
