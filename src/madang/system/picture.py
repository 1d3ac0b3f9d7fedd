"""A PNG of rectangles and short labels, which is too little to justify an imaging library."""

import struct
import zlib

Colour = tuple[int, int, int]
CHAR_WIDTH = 12
LINE_HEIGHT = 18
# Capitals of 5 by 7 dots. Each of the seven base-32 digits is a row, and its bits are the dots.
_GLYPHS = """
A:ehhvhhh B:uhhuhhu C:ehggghe D:uhhhhhu E:vgguggv F:vgguggg G:ehgnhhf H:hhhvhhh I:e44444e J:72222ic K:hikokih
L:ggggggv M:hrllhhh N:hpljhhh O:ehhhhhe P:uhhuggg Q:ehhhlid R:uhhukih S:fgge11u T:v444444 U:hhhhhhe V:hhhhha4
W:hhhllrh X:hha4ahh Y:hha4444 Z:v1248gv 0:ehjlphe 1:4c4444e 2:eh1248v 3:u11e11u 4:26aiv22 5:vgu11he 6:68guhhe
7:v124888 8:ehhehhe 9:ehhf12c .:00000cc ,:0000c48 -:000e000 _:000000v /:11248gg %:op248j3 (:2488842 ):8422248
?:eh12404
"""
_FONT: dict[str, list[int]] = {glyph[0]: [int(row, 32) for row in glyph[2:]] for glyph in _GLYPHS.split()} | {" ": []}


class Picture:
    def __init__(self, width: int, height: int, colour: Colour) -> None:
        self._width = width
        self._rows = [bytearray(bytes(colour) * width) for _ in range(height)]

    def fill(self, x: int, y: int, width: int, height: int, colour: Colour) -> None:
        if (width := min(width, self._width - x)) > 0 and height > 0:
            for row in self._rows[y : y + height]:
                row[3 * x : 3 * (x + width)] = bytes(colour) * width

    def write(self, x: int, y: int, text: str, colour: Colour) -> None:
        for place, char in enumerate(text.upper()):
            for row, dots in enumerate(_FONT.get(char, _FONT["?"])):
                for column in range(5):
                    if dots & (16 >> column):
                        self.fill(x + place * CHAR_WIDTH + 2 * column, y + 2 * row, 2, 2, colour)

    def png(self) -> bytes:
        header = struct.pack(">IIBBBBB", self._width, len(self._rows), 8, 2, 0, 0, 0)
        pixels = zlib.compress(b"".join(b"\0" + row for row in self._rows))
        chunks = (b"IHDR" + header, b"IDAT" + pixels, b"IEND")
        framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
        return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
