"""Decoding photos of any format and colour mode to small 8-bit RGB arrays."""

import functools
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from catfast.data.limits import MAX_PHOTO_PIXELS
from catfast.data.pictures.depth import deep_values, is_deep, is_deep_colour, is_deep_grey
from catfast.data.pictures.levels import EIGHT_BITS, Levels, find_extremes
from catfast.data.pictures.mending import mend
from catfast.data.pictures.workers import parallel_map
from catfast.errors import CatfastError, is_out_of_memory

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform


_HEIF_SUFFIXES = (".heic", ".heif")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif"),
    *(".tif", ".tiff", ".avif", *_HEIF_SUFFIXES),
)
# The content picks the decoder, but only among these: Pillow hands some formats to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "AVIF")
_DEEP_SUFFIXES = (".png", ".tif", ".tiff")
_TURNED = (5, 6, 7, 8)  # The EXIF orientations that swap width and height.
_SAMPLE = 64
_TOO_LARGE = f"larger than the limit of {MAX_PHOTO_PIXELS // 10**6} megapixels"


def is_photo(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def decode_all(
    paths: Iterable[str], size: tuple[int, int], levels: Levels = EIGHT_BITS
) -> Iterator[tuple[str, np.ndarray | str]]:
    """Each path with what `decode` makes of it: in order, on all cores, in constant memory."""
    return parallel_map(functools.partial(_with_path, size=size, levels=levels), paths)


def _with_path(path: str, size: tuple[int, int], levels: Levels) -> tuple[str, np.ndarray | str]:
    return path, decode(path, size, levels)


def decode(path: str, size: tuple[int, int], levels: Levels = EIGHT_BITS) -> np.ndarray | str:
    """The photo as (height, width, 3) pixels, or the reason why it cannot be read."""

    def reduced(image: Image.Image) -> np.ndarray:
        if levels.window and is_deep_colour(image):
            image.paste(Image.fromarray(levels.to_uint8(deep_values(image, path)[None])[0]))
        # JPEG can skip the detail that resizing would discard. The box undoes its padding.
        # HEIC's draft is a stored thumbnail, which may be poor or out of date.
        is_jpeg = image.format in ("JPEG", "MPO")
        draft = image.draft(None, (max(size) * 4 // 3,) * 2) if is_jpeg else None
        return to_pixels(image, size, levels, draft[1] if draft else None)

    return _read(path, reduced)


def measure_levels(paths: Sequence[str]) -> Levels:
    """Photos of more than 8 bits are read an extra time for it, if a sample shows any."""
    paths = [path for path in paths if path.lower().endswith(_DEEP_SUFFIXES)]
    if not any(_read(path, is_deep) is True for path in sample(paths)):
        return EIGHT_BITS
    found = parallel_map(_extremes, paths)
    usable = [row for row in found if isinstance(row, np.ndarray) and np.isfinite(row).all()]
    return Levels.fit(np.concatenate(usable)) if usable else EIGHT_BITS


def _extremes(path: str) -> np.ndarray | str | None:
    def measured(image: Image.Image) -> np.ndarray | None:
        return find_extremes(deep_values(image, path)[None]) if is_deep(image) else None

    return _read(path, measured)


def sample(paths: Sequence[str]) -> Sequence[str]:
    return paths[:: 1 + len(paths) // _SAMPLE]


def longer_side(path: str) -> int:
    """From the header alone; zero if there is none."""
    side = _read(path, lambda image: max(image.size))
    return 0 if isinstance(side, str) else side


def upright_size(path: str) -> tuple[int, int] | None:
    """The height and width as the photo is seen."""
    size = _read(path, lambda image: image.size[:: 1 if _orientation(image) in _TURNED else -1])
    return None if isinstance(size, str) else (size[0], size[1])


def _read[Result](path: str, use: Callable[[Image.Image], Result]) -> Result | str:
    """What `use` makes of the photo, or the reason why it cannot be read."""
    try:
        try:
            with _open(path) as image:
                return _TOO_LARGE if image.width * image.height > MAX_PHOTO_PIXELS else use(image)
        except Exception as error:
            if is_out_of_memory(error) or not (mended := mend(path)):
                raise
            return use(mended)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        return _TOO_LARGE
    except UnidentifiedImageError:
        if path.lower().endswith(_HEIF_SUFFIXES) and not find_spec("pillow_heif"):
            return "HEIC needs the heic extra: pip install 'catfast[heic]'"
        return "not an image in a supported format"
    except Exception as error:  # Decoders raise many types for damaged files.
        if is_out_of_memory(error):
            raise CatfastError(
                f"Out of memory while decoding {path}. Raise this process's limit or free some, "
                "or remove the largest photos."
            ) from None
        return getattr(error, "strerror", None) or f"damaged ({error})"


def to_pixels(
    image: Image.Image,
    size: tuple[int, int],
    levels: Levels = EIGHT_BITS,
    box: tuple[float, float, float, float] | None = None,
) -> np.ndarray:
    """Upright, resized to (height, width), in RGB, with what is transparent turned white."""
    image.load()  # TIFF applies its orientation as it loads, so the tag is read afterwards.
    orientation = _orientation(image)
    profile = image.info.get("icc_profile") if image.mode == "CMYK" else None
    height, width = size[::-1] if orientation in _TURNED else size
    image = _eight_bit(image, levels)
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BILINEAR, box, 2.0)
    if orientation != 1:
        # Turning is quicker now that it is small. Of its metadata, only the orientation matters.
        image = image.copy()
        image.info = {}
        image.getexif()[ExifTags.Base.Orientation] = orientation
        image = ImageOps.exif_transpose(image)
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    elif profile and (inks := _ink_transform(profile)):
        image = inks.apply(image)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _orientation(image: Image.Image) -> int:
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # Broken EXIF raises many types, and does the pixels no harm.
        return 1


def _open(path: str) -> Image.Image:
    try:
        return Image.open(path, formats=_FORMATS)
    except UnidentifiedImageError:
        if not find_spec("pillow_heif"):
            raise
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


def _eight_bit(image: Image.Image, levels: Levels) -> Image.Image:
    """In a mode that can be resized by averaging: L, RGB, RGBA or CMYK."""
    if is_deep_grey(image):
        values = np.asarray(image)[None]
        if not levels.window and (image.mode.startswith("I;16") or image.format == "PNG"):
            bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))[0]
            levels = Levels((0, 2**bits - 1))
        elif levels.guessed:
            levels = Levels.guess([values])
        return Image.fromarray(levels.to_uint8(values)[0])
    if image.has_transparency_data:
        return image.convert("RGBA")
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")
