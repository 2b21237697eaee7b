"""XML as a tree of elements that know their lines."""

import codecs
import io
from dataclasses import dataclass, field
from pathlib import Path
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler
from xml.sax.xmlreader import AttributesImpl, Locator

from defusedxml import DefusedXmlException, sax

from shoal.config.document import MAX_DEPTH, MAX_VALUES, Place, Remark


@dataclass(slots=True)
class Element:
    tag: str
    attributes: dict[str, str]
    place: Place
    text: str = ""
    """What comes before its first child, without comments."""
    children: list["Element"] = field(default_factory=list)

    def unknown_attributes(self, *known: str) -> list[Remark]:
        hint = f": <{self.tag[:60]}> takes {', '.join(known) or 'none'}"
        return [
            (self.place, f"the attribute {name[:60]!r} is ignored{hint}")
            for name in self.attributes
            if name not in known
        ]


def parse_xml(content: bytes, path: Path) -> Element:
    # XML forbids blank lines before its declaration, but they hide no other meaning.
    content = content.removeprefix(codecs.BOM_UTF8)
    body = content.lstrip()
    builder = _Builder(str(path), content.count(b"\n", 0, len(content) - len(body)))
    try:
        sax.parse(io.BytesIO(body), builder, forbid_dtd=True)
    except SAXParseException as error:
        cause = f"this is not well-formed XML: {error.getMessage()}"
        if unclosed := builder.open[1:]:
            cause += f" (inside <{unclosed[-1].tag[:60]}> of line {unclosed[-1].place.line})"
        raise builder.place(error.getLineNumber()).error(cause) from None
    except DefusedXmlException:
        raise builder.place().error("a DOCTYPE is not allowed: remove it") from None
    except (LookupError, ValueError) as error:
        raise builder.place(1).error(f"{error}: save the file as UTF-8") from None
    return builder.open[0].children[0]


class _Builder(ContentHandler):
    def __init__(self, file: str, skipped_lines: int) -> None:
        super().__init__()
        self._file, self._skipped_lines = file, skipped_lines
        self._position = Locator()
        self._elements = 0
        self._pieces: list[str] = []
        self.open = [Element("", {}, Place(file))]

    def place(self, line: int | None = None) -> Place:
        return Place(
            self._file, self._skipped_lines + (line or self._position.getLineNumber() or 1)
        )

    def setDocumentLocator(self, locator: Locator) -> None:
        self._position = locator

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        self._elements += 1
        if len(self.open) > MAX_DEPTH:
            raise self.place().error(f"elements are nested more than {MAX_DEPTH} deep")
        if self._elements > MAX_VALUES:
            raise self.place().error(f"the file has more than {MAX_VALUES:,} elements")
        self._end_text()
        element = Element(name, dict(attrs.items()), self.place())
        self.open[-1].children.append(element)
        self.open.append(element)

    def endElement(self, name: str) -> None:
        self._end_text()
        self.open.pop()

    def characters(self, content: str) -> None:
        self._pieces.append(content)

    def _end_text(self) -> None:
        if not self.open[-1].children:
            self.open[-1].text = "".join(self._pieces)
        self._pieces.clear()
