"""Files that Pillow refuses although their pixels are whole."""

import io
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from catfast.data.limits import MAX_PHOTO_PIXELS
from catfast.errors import is_out_of_memory

_PNG_START, _JPEG_START, _JPEG_END = b"\x89PNG\r\n\x1a\n", b"\xff\xd8", b"\xff\xd9"
_NEEDED_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_READ_AHEAD = 16
"""A JPEG decoder wants some bytes beyond those that it uses."""


def mend(path: str) -> Image.Image | None:
    """The picture, loaded, if nothing is wrong with its pixels."""
    with open(path, "rb") as file:
        start = file.read(len(_PNG_START))
    if start == _PNG_START:
        return _without_metadata(Path(path).read_bytes())
    return _with_an_end(Path(path).read_bytes()) if start.startswith(_JPEG_START) else None


def _without_metadata(png: bytes) -> Image.Image | None:
    def keeping(kinds: tuple[bytes, ...]) -> Image.Image | None:
        chunks = (chunk for chunk in _chunks(png) if chunk[4:8] in kinds)
        return _loaded(_PNG_START + b"".join(chunks), "PNG")

    # The orientation is kept unless it is the trouble.
    return keeping((*_NEEDED_CHUNKS, b"eXIf")) or keeping(_NEEDED_CHUNKS)


def _chunks(png: bytes) -> Iterator[bytes]:
    start = len(_PNG_START)
    while start < len(png):
        end = start + 12 + int.from_bytes(png[start : start + 4], "big")
        yield png[start:end]
        start = end


def _with_an_end(jpeg: bytes) -> Image.Image | None:
    """The pixels are whole if they are the same whatever bytes follow."""
    jpeg = jpeg.removesuffix(_JPEG_END[:1])
    fillers = (byte * _READ_AHEAD for byte in (b"\x00", b"\xaa"))
    one, other = (_loaded(jpeg + filler, "JPEG") for filler in fillers)
    return one if one and other and one.tobytes() == other.tobytes() else None


def _loaded(content: bytes, format: str) -> Image.Image | None:
    try:
        image = Image.open(io.BytesIO(content), formats=(format,))
        if image.width * image.height > MAX_PHOTO_PIXELS:
            return None
        # Given an end, a decoder paints what is missing grey. Only a progressive one needs it.
        if image.info.get("progressive"):
            image = Image.open(io.BytesIO(content + _JPEG_END), formats=(format,))
        image.load()
    except Exception as error:  # Decoders raise many types for damaged files.
        if is_out_of_memory(error):
            raise
        return None
    return image
