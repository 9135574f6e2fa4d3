"""Decoding photos of any format and colour mode to small 8-bit RGB arrays."""

import functools
import io
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from catfast.data.limits import MAX_PHOTO_PIXELS
from catfast.data.workers import parallel_map

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif"),
    *(".tif", ".tiff", ".avif", ".heic", ".heif"),
)
# The content picks the decoder, but only among these: Pillow hands some formats to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "AVIF")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SLACK = 1e-3  # For rounding errors in pixels that are floats.
_TOO_LARGE = f"larger than the limit of {MAX_PHOTO_PIXELS // 10**6} megapixels"


def is_photo(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def decode_all(
    paths: Iterable[str], size: tuple[int, int]
) -> Iterator[tuple[str, np.ndarray | str]]:
    """Each path with what `decode` makes of it: in order, on all cores, in constant memory."""
    return parallel_map(functools.partial(_with_path, size=size), paths)


def _with_path(path: str, size: tuple[int, int]) -> tuple[str, np.ndarray | str]:
    return path, decode(path, size)


def decode(path: str, size: tuple[int, int], exact: bool = False) -> np.ndarray | str:
    """The photo as (height, width, 3) pixels, or the reason why it cannot be read."""
    try:
        with _open(path) as image:
            if image.width * image.height > MAX_PHOTO_PIXELS:
                return _TOO_LARGE
            # JPEG can skip the detail that resizing would discard. The box undoes its padding.
            draft = None if exact else image.draft(None, (max(size) * 4 // 3,) * 2)
            return to_pixels(image, size, draft[1] if draft else None)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        return _TOO_LARGE
    except UnidentifiedImageError:
        return "not an image in a supported format"
    except Exception as error:  # Decoders raise many types for damaged files.
        return getattr(error, "strerror", None) or f"damaged ({error})"


def longer_side(path: str) -> int:
    """From the header alone; zero if there is none."""
    try:
        with _open(path) as image:
            return max(image.size)
    except Exception:  # `decode` gives the reason.
        return 0


def to_pixels(
    image: Image.Image, size: tuple[int, int], box: tuple[float, float, float, float] | None = None
) -> np.ndarray:
    """Upright, resized to (height, width), in RGB, with what is transparent turned white."""
    image.load()  # TIFF applies its orientation as it loads, so the tag is read afterwards.
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    profile = image.info.get("icc_profile") if image.mode == "CMYK" else None
    height, width = size[::-1] if orientation in (5, 6, 7, 8) else size
    image = _eight_bit(image)
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BILINEAR, box, 2.0)
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    elif profile and (inks := _ink_transform(profile)):
        image = inks.apply(image)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _open(path: str) -> Image.Image:
    try:
        return Image.open(path, formats=_FORMATS)
    except UnidentifiedImageError:
        _register_heif()
        return Image.open(path, formats=("HEIF",))


@functools.cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


@functools.lru_cache(maxsize=4)
def _ink_transform(profile: bytes) -> "ImageCmsTransform | None":
    """What CMYK values look like depends on the inks, which an embedded profile describes."""
    from PIL import ImageCms

    try:
        inks = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        return ImageCms.buildTransform(inks, ImageCms.createProfile("sRGB"), "CMYK", "RGB")
    except (OSError, ImageCms.PyCMSError):  # Converters often leave an RGB profile in a CMYK file.
        return None


def _eight_bit(image: Image.Image) -> Image.Image:
    """In a mode that can be resized by averaging: L, RGB, RGBA or CMYK."""
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
        if image.mode.startswith("I;16") or image.format == "PNG":
            bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))[0]
            values = values / np.float32(2**bits - 1)
        return Image.fromarray(to_uint8(values))
    if image.has_transparency_data:
        return image.convert("RGBA")
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


def to_uint8(values: np.ndarray, top: int | None = None) -> np.ndarray:
    """Scale pixels whose white is `top`; by default, what `white_level` finds."""
    if values.dtype == np.uint8 or values.size == 0:
        return values.astype(np.uint8, copy=False)
    scaled = np.multiply(values, 255 / (top or white_level([values])), dtype=np.float32)
    return np.rint(scaled, out=scaled).astype(np.uint8)


def white_level(blocks: Iterable[np.ndarray]) -> int:
    """Whether these pixels, taken together, run from 0 to 1, to 255 or to 65,535."""
    low, high, has_fractions = np.inf, -np.inf, False
    for values in blocks:
        low, high = np.minimum(low, float(values.min())), np.maximum(high, float(values.max()))
        has_fractions = has_fractions or (high < 16 and bool((values != np.rint(values)).any()))
    # Fractions that end a little above 1 are on some other scale, which rounding would ruin.
    is_coarse = 1 + _SLACK < high < 16 and has_fractions
    for top in () if is_coarse else (1, 255, 65535):
        if low >= -_SLACK and high <= top + _SLACK:
            return top
    raise ValueError(
        f"pixel values run from {low:g} to {high:g}, not from 0 to 1, to 255 or to 65,535"
    )
