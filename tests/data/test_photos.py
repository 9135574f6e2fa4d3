import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from catfast.data.pictures.photos import decode, decode_all
from catfast.errors import CatfastError
from tests.data.samples import chunk, scene

SIZE = (56, 80)


def decoded(path):
    pixels = decode(str(path), SIZE)
    assert not isinstance(pixels, str), pixels
    assert (pixels.shape, pixels.dtype) == ((*SIZE, 3), np.uint8)
    return pixels.astype(float)


def reference(image):
    return np.asarray(image.convert("RGB").resize(SIZE[::-1], Image.Resampling.BILINEAR), float)


def save(image, path, **options):
    if path.suffix.lower() == ".heic":
        import pillow_heif

        pillow_heif.register_heif_opener()
    image.save(path, **options)
    return path


@pytest.mark.parametrize(
    ("name", "mode", "levels"),
    [
        ("a.png", "RGB", 0),
        ("a.PNG", "RGBA", 0),
        ("a.bmp", "RGB", 0),
        ("a.TIFF", "RGB", 0),
        ("a.tif", "CMYK", 0.01),
        ("a.JPG", "RGB", 1.5),
        ("a.jpeg", "CMYK", 1.5),
        ("a.webp", "RGB", 1.5),
        ("a.avif", "RGB", 1.5),
        ("a.HEIC", "RGB", 1.5),
        ("a.gif", "P", 3),
        ("a.png", "P", 3),
    ],
)
def test_one_picture_in_every_format(tmp_path, name, mode, levels):
    path = save(
        scene().convert(mode), tmp_path / name, **({} if "tif" in name.lower() else {"quality": 95})
    )
    assert np.abs(decoded(path) - reference(scene())).mean() <= levels


def test_a_large_jpeg_of_odd_size_matches_its_full_decoding(tmp_path):
    path = save(scene(2003, 1501), tmp_path / "a.jpg", quality=90)
    with Image.open(path) as image:
        assert np.abs(decoded(path) - reference(image)).mean() < 0.7


@pytest.mark.parametrize(
    ("name", "dtype", "top"),
    [("a.png", "u1", 255), ("a.png", "u2", 65535), ("a.tif", "u2", 65535), ("a.tif", "f4", 1)],
)
def test_grey_of_any_depth_is_scaled(tmp_path, name, dtype, top):
    grey = scene().convert("L")
    values = np.asarray(grey, float) * (top / 255)
    path = save(Image.fromarray(values.astype(dtype)), tmp_path / name)
    assert np.array_equal(decoded(path), reference(grey))


def test_a_dark_16_bit_picture_stays_dark(tmp_path):
    assert decoded(save(Image.fromarray(np.full((9, 9), 250, "u2")), tmp_path / "a.png")).max() == 1


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".avif", ".heic"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(tmp_path, suffix, orientation):
    turn = Image.Transpose
    stored_as = {
        2: turn.FLIP_LEFT_RIGHT,
        3: turn.ROTATE_180,
        4: turn.FLIP_TOP_BOTTOM,
        5: turn.TRANSPOSE,
        6: turn.ROTATE_90,
        7: turn.TRANSVERSE,
        8: turn.ROTATE_270,
    }
    upright = scene(96, 64)
    stored = upright.transpose(stored_as[orientation]) if orientation > 1 else upright
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save(stored, tmp_path / f"a{suffix}", exif=exif.tobytes())
    assert np.abs(decoded(path) - reference(upright)).mean() < 8  # Any wrong turn gives over 50.


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_what_is_transparent_is_white_whatever_lies_under_it(tmp_path, mode):
    image = Image.new(mode, (20, 20), 0)
    path = save(image, tmp_path / "a.png", **({"transparency": 0} if mode == "P" else {}))
    assert decoded(path).min() == 255


def test_the_content_picks_the_decoder(tmp_path):
    scene().save(tmp_path / "a.jpg", "PNG")
    assert np.array_equal(decoded(tmp_path / "a.jpg"), reference(scene()))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header_alone(tmp_path, side):
    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    assert decode(str(tmp_path / "a.png"), SIZE) == "larger than the limit of 80 megapixels"


def test_unreadable_files_give_their_reason_and_keep_their_place(tmp_path):
    whole = save(scene(), tmp_path / "whole.jpg").read_bytes()
    (tmp_path / "cut.jpg").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "text.png").write_text("not a picture")
    names = ["whole.jpg", "cut.jpg", "text.png", "absent.jpg"] * 30
    results = list(decode_all((str(tmp_path / name) for name in names), SIZE))
    assert [path for path, _ in results] == [str(tmp_path / name) for name in names]
    assert results[0][1].shape == (*SIZE, 3)
    assert "truncated" in results[1][1]
    assert "not an image" in results[2][1]
    assert "No such file" in results[3][1]


def test_a_heic_photo_is_not_read_from_its_thumbnail(tmp_path):
    detailed = np.random.default_rng(0).integers(0, 256, (60, 80, 3), dtype=np.uint8)
    photo = Image.fromarray(detailed).resize((320, 240))
    with Image.open(save(photo, tmp_path / "a.heic", thumbnails=[160])) as image:
        full = save(image, tmp_path / "a.png")
    assert np.array_equal(decoded(tmp_path / "a.heic"), decoded(full))


@pytest.mark.parametrize("kind", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str)
def test_a_jpeg_needs_its_pixels_but_not_its_end_marker(tmp_path, kind):
    path = save(scene(*SIZE[::-1]), tmp_path / "a.jpg", **kind)
    whole, expected = path.read_bytes(), decoded(path)
    for missing in (1, 2):
        path.write_bytes(whole[:-missing])
        assert np.array_equal(decoded(path), expected)
    for missing in (8, 40, len(whole) // 3):
        path.write_bytes(whole[:-missing])
        assert "truncated" in decode(str(path), SIZE)


@pytest.mark.parametrize("place", [33, -12], ids=["before the pixels", "after them"])
@pytest.mark.parametrize(
    "metadata",
    [
        chunk(b"iCCPa\0\0" + zlib.compress(bytes(3 << 20))),
        chunk(b"zTXta\0\0" + zlib.compress(bytes(3 << 20))),
        chunk(b"eXIfnot exif at all"),
        chunk(b"eXIfMM\0*")[:-1] + b"?",
        chunk(b"tEXtRaw profile type exif\0\nexif\n4\nnot hex"),
        chunk(b"pHYs1"),
    ],
    ids=["large profile", "large text", "exif", "checksum", "exif as text", "short"],
)
def test_a_png_needs_its_pixels_but_not_its_metadata(tmp_path, metadata, place):
    path = save(scene(), tmp_path / "a.png")
    content = path.read_bytes()[:place] + metadata + path.read_bytes()[place:]
    path.write_bytes(content)
    assert np.array_equal(decoded(path), reference(scene()))
    path.write_bytes(content[: len(content) // 2])
    assert isinstance(decode(str(path), SIZE), str)


def test_want_of_memory_is_not_called_damage(tmp_path, monkeypatch):
    path = save(scene(), tmp_path / "a.png")
    monkeypatch.setattr(Image.core, "new", lambda *_: bytearray(2**60))
    with pytest.raises(CatfastError, match=r"Out of memory while decoding .*a\.png"):
        decode(str(path), SIZE)


def test_without_the_heic_extra_the_reason_names_it(tmp_path, monkeypatch):
    save(scene(), tmp_path / "a.HEIC")
    (tmp_path / "text.png").write_text("not a picture")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert "catfast[heic]" in decode(str(tmp_path / "a.HEIC"), SIZE)
    assert "not an image" in decode(str(tmp_path / "text.png"), SIZE)


def test_public_image_forms(public_data):
    forms = public_data / "image_forms"
    for path in (*forms.glob("png/*.png"), forms / "other/samplefilehub.heif"):
        assert decoded(path).std() > 10, path
    for pattern, first in (("exif/*.jpg", "Landscape_1.jpg"), ("other/hopper.*", "hopper.png")):
        for path in forms.glob(pattern):
            assert np.abs(decoded(path) - decoded(path.with_name(first))).mean() < 3, path
    assert np.abs(decoded(forms / "png/basn6a16.png") - 255).mean() > 10
