"""Minimal PDF files, written from content streams."""

import zlib

import numpy as np

PAGE_SIZE = (1280, 720)  # points, so that one point is one pixel


def format_stream(data, entries=""):
    return f"<< {entries} /Length {len(data)} >>\nstream\n{data}\nendstream"


def format_text(text, x=100, y=600, size=30, font="Helvetica"):
    """`text` is the inside of a TJ array, or a plain string."""
    operands = text if text.startswith(("(", "<")) else f"({text})"
    return f"BT /{font} {size} Tf {x} {y} Td [{operands}] TJ ET\n"


class PdfBuilder:
    """Pages inherit their media box and resources from the page tree."""

    def __init__(self):
        self.objects, self.pages, self.images, self.fields = ["", ""], [], [], []
        self.fonts = {name: f"<< /Type /Font /Subtype /Type1 /BaseFont /{name} >>" for name in ("Helvetica", "Symbol")}

    def add_object(self, body):
        self.objects.append(body)
        return f"{len(self.objects)} 0 R"

    def add_font(self, name, characters, base_font="Helvetica"):
        """`characters` maps glyph codes to their text. Other ASCII codes map to themselves."""
        mapping = {code: chr(code) for code in range(32, 127)} | {ord(code): text for code, text in characters.items()}
        entries = " ".join(f"<{code:02x}> <{text.encode('utf-16-be').hex()}>" for code, text in mapping.items())
        cmap = f"begincmap 1 begincodespacerange <00> <ff> endcodespacerange {len(mapping)} beginbfchar {entries} endbfchar endcmap"
        reference = self.add_object(format_stream(cmap))
        self.fonts[name] = f"<< /Type /Font /Subtype /Type1 /BaseFont /{base_font} /ToUnicode {reference} >>"

    def add_image(self, pixels, box, alpha=None):
        """Returns the operators that draw RGB `pixels` at `box`, which is in pixels from the top left."""
        mask = "" if alpha is None else f"/SMask {self._add_samples(alpha, '/DeviceGray')}"
        self.images.append(self._add_samples(pixels, f"/DeviceRGB {mask}"))
        x1, y1, x2, y2 = box
        return f"q {x2 - x1} 0 0 {y2 - y1} {x1} {PAGE_SIZE[1] - y2} cm /Image{len(self.images) - 1} Do Q\n"

    def add_annotation(self, entries, rect, appearance=None):
        if appearance:
            form = f"/Subtype /Form /BBox [0 0 {rect[2] - rect[0]} {rect[3] - rect[1]}] /Resources << {self._format_fonts()} >>"
            entries += f" /AP << /N {self.add_object(format_stream(appearance, form))} >>"
        reference = self.add_object(f"<< /Type /Annot /Rect [{' '.join(map(str, rect))}] {entries} >>")
        if "/Widget" in entries:
            self.fields.append(reference)
        return reference

    def add_page(self, content, annotations=()):
        stream = self.add_object(format_stream(content))
        page = f"<< /Type /Page /Parent 2 0 R /Contents {stream} /Annots [{' '.join(annotations)}] >>"
        self.pages.append(self.add_object(page))

    def save(self, path):
        images = " ".join(f"/Image{index} {reference}" for index, reference in enumerate(self.images))
        form = f"/AcroForm << /Fields [{' '.join(self.fields)}] /DR << {self._format_fonts()} >> >>"
        self.objects[:2] = [
            f"<< /Type /Catalog /Pages 2 0 R {form if self.fields else ''} >>",
            f"<< /Type /Pages /Kids [{' '.join(self.pages)}] /Count {len(self.pages)} /MediaBox [0 0 {PAGE_SIZE[0]} {PAGE_SIZE[1]}]"
            f" /Resources << {self._format_fonts()} /XObject << {images} >> >> >>",
        ]
        body, table = "%PDF-1.5\n", f"xref\n0 {len(self.objects) + 1}\n0000000000 65535 f \n"
        for number, content in enumerate(self.objects, 1):
            table += f"{len(body):010} 00000 n \n"
            body += f"{number} 0 obj\n{content}\nendobj\n"
        trailer = f"trailer << /Size {len(self.objects) + 1} /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF"
        path.write_bytes((body + table + trailer).encode("latin-1"))
        return path

    def _add_samples(self, samples, colour_space):
        height, width = samples.shape[:2]
        entries = f"/Subtype /Image /Width {width} /Height {height} /BitsPerComponent 8 /Filter /FlateDecode /ColorSpace {colour_space}"
        return self.add_object(
            format_stream(zlib.compress(samples.astype(np.uint8).tobytes()).decode("latin-1"), entries)
        )

    def _format_fonts(self):
        return f"/Font << {' '.join(f'/{name} {font}' for name, font in self.fonts.items())} >>"
