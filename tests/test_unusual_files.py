"""A valid file is never called damaged, and a damaged one is never called done."""

import io
import re
import struct
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pyjpegxl
import pytest
import pyvips
import tifffile
from PIL import Image, ImageOps, ImageSequence
from PIL.ExifTags import Base
from support import PHOTO, ROOT, SAMPLE, difference, error, load, rows, save, upscale

REPORTS = ROOT / "tests/reports"
EXACT = ("-m", "nearest", "-s", 2)
DEEP = PHOTO.astype(np.uint16) * 257 + 100


def result_of(source):
    """Lossless, and at the input's size again."""
    done = upscale(source, *EXACT, "-o", "large.png", "--overwrite", "-q")
    assert not done.stderr
    return load("large.png")[::2, ::2]


def jpeg(pixels=SAMPLE, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", **options)
    return file.getvalue()


def verdicts(files):
    Path("in").mkdir()
    for name, data in files.items():
        Path("in", f"{name}.jpg").write_bytes(data)
    done = upscale("in", *EXACT, "--format", "png", status=1)
    assert all(re.match(r"error: |\d+ (files|done|failed)", n) for n in done.stderr.splitlines())
    return {name: Path("in_x2", f"{name}.png").exists() for name in files}


@pytest.mark.parametrize("name", ["cut-and-zero-filled.jpg", "cut-with-odd-scan-header.jpg"])
def test_half_a_jpeg_is_refused(name):
    assert "damaged" in error(REPORTS / name, *EXACT, "-o", "a.jpg")


@pytest.mark.parametrize(
    ("name", "second_decoder", "peak"),
    [
        ("no-end-marker.jpg", lambda data: load_buffer(data + b"\xff\xd9"), 255),
        ("arithmetic.jpg", lambda data: load_buffer(data), 255),
        ("lossless.jpg", lambda data: load_buffer(data), 255),
        ("12-bit.jpg", imagecodecs.jpeg8_decode, 4095),
        ("12-bit.tif", lambda data: tifffile.imread(io.BytesIO(data)), 4095),
        ("zstd-16-bit.tif", lambda data: tifffile.imread(io.BytesIO(data)), 65535),
        ("picture.jxl", lambda data: pyjpegxl.decode_to_numpy(data)[1], 255),
        ("15-bit.jp2", imagecodecs.jpeg2k_decode, 32767),
        ("texture.dds", imagecodecs.dds_decode, 255),
        ("cropped-8-bit.avif", lambda data: load_buffer(data), 255),
        ("cropped-10-bit.avif", lambda data: load_buffer(data) >> 6, 1023),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_rare_kind_of_file_comes_out_at_its_depth(name, second_decoder, peak):
    result, expected = result_of(REPORTS / name), second_decoder((REPORTS / name).read_bytes())
    assert result.dtype == (np.uint8 if peak == 255 else np.uint16)
    assert difference(result / np.iinfo(result.dtype).max, expected / peak).mean() < 0.002
    assert result.shape[:2] == (200, 200) or "cropped" not in name


def load_buffer(data):
    return pyvips.Image.new_from_buffer(data, "").numpy()


def test_each_rare_kind_has_a_result_that_loses_nothing():
    names = ["12-bit.jpg", "lossless.jpg", "15-bit.jp2", "texture.dds", "picture.jxl"]
    outputs = [row["output"] for row in rows(*(REPORTS / n for n in names), *EXACT, "-o", "out")]
    assert [Path(output).suffix for output in outputs] == [".png"] * 4 + [".jxl"]


def test_an_avifs_depth_is_its_main_pictures():
    """As in a file with a gain map, the header also describes a picture of ten bits."""
    data = bytearray(save("plain.avif", PHOTO, quality=100).read_bytes())
    deep = struct.pack(">I4s", 12, b"av1C") + b"\x81\0\x4c\0"
    end, pixels_at = data.index(b"ipma") - 4, data.index(b"mdat") + 4
    for place in [data.index(tag) - 4 for tag in (b"meta", b"iprp", b"ipco")] + [
        data.index(struct.pack(">I", pixels_at), data.index(b"iloc"))
    ]:
        struct.pack_into(">I", data, place, int.from_bytes(data[place : place + 4]) + len(deep))
    Path("a.avif").write_bytes(data[:end] + deep + data[end:])
    assert np.array_equal(result_of("a.avif"), np.asarray(Image.open("plain.avif")))


def test_an_animations_one_frame_is_shown_and_not_its_fallback():
    assert result_of(REPORTS / "fallback-and-one-frame.png")[0, 0].tolist()[:3] == [0, 0, 255]


@pytest.mark.parametrize("extension", ["avif", "webp", "png"])
def test_frames_without_a_delay_last_as_long_as_in_a_browser(extension):
    upscale(REPORTS / "zero-delay.gif", *EXACT, "-o", f"a.{extension}")
    frames = ImageSequence.Iterator(Image.open(f"a.{extension}"))
    assert [(frame.load(), frame.info["duration"])[1] for frame in frames] == [100] * 4


@pytest.mark.parametrize(
    "options",
    [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"optimize": True, "subsampling": 0}],
    ids=repr,
)
def test_a_jpeg_is_judged_by_whether_its_pixels_are_all_there(options):
    whole = jpeg(**options)
    body, half, tables = whole[:-2], len(whole) // 2, whole.index(b"\xff\xdb")
    with_junk = whole[:tables] + b"junk" + whole[tables:]
    flat_foot = jpeg(np.pad(SAMPLE, ((0, 512), (0, 0), (0, 0)), constant_values=128), **options)
    valid = {
        "whole": whole,
        "no end": body,
        "trailer": whole + b"\xff\xd8\xff\xda a second picture" * 9,
        "trailer and no end": body + b"\0\0SEFH\xff\xe1\xff\xda panorama" * 9,
        "padded": body + bytes(300) + b"\xff\xd9",
        "junk in the header": with_junk,
        "flat foot": flat_foot,
        "flat foot, padded": flat_foot[:-2] + bytes(16) + b"\xff\xd9",
    }
    damaged = {
        "cut": whole[:half],
        "cut and closed": whole[:half] + b"\xff\xd9",
        "cut near the end": whole[:-40] + b"\xff\xd9",
        "cut after junk": with_junk[:half] + b"\xff\xd9",
        "filled": whole[:half].ljust(len(whole), b"\0"),
        "filled far": whole[:half].ljust(9 * len(whole), b"\0") + b"\xff\xd9",
        "hole": whole[:half] + bytes(2048) + whole[half + 2048 :],
        "hole after junk": with_junk[:half].replace(b"JFIF\0\1", b"JFIF\0\2")
        + bytes(999)
        + whole[half + 999 :],
        "a part twice": whole[:half] + whole[half - 3000 :],
        "without its last scan": whole[: whole.rindex(b"\xff\xda")],
    }
    assert verdicts(valid | damaged) == dict.fromkeys(valid, True) | dict.fromkeys(damaged, False)


def test_rare_jpegs_are_judged_too():
    names = ("12-bit", "lossless", "arithmetic")
    cut = {name: (REPORTS / f"{name}.jpg").read_bytes()[:9000] for name in names}
    closed = {"closed": cut["12-bit"] + b"\xff\xd9"}
    filled = {f"{name} filled": data + bytes(200_000) + b"\xff\xd9" for name, data in cut.items()}
    assert not any(verdicts(cut | closed | filled).values())


@pytest.mark.parametrize("name", ["jpeg.tif", "group4.tif", "deep.jp2"])
def test_zeros_do_not_pass_for_data_in_other_formats(name):
    if name == "deep.jp2":
        data = bytearray(imagecodecs.jpeg2k_encode(DEEP))
        data[len(data) // 2 :] = bytes(len(data) - len(data) // 2)
    else:
        image = Image.fromarray(SAMPLE[:64])
        (image if name == "jpeg.tif" else image.convert("1")).save(name, compression=name[:-4])
        data, page = bytearray(Path(name).read_bytes()), tifffile.TiffFile(name).pages[0]
        end, half = page.dataoffsets[0] + page.databytecounts[0], page.databytecounts[0] // 2
        data[end - half : end] = bytes(half)
    Path(name).write_bytes(data)
    assert "damaged" in error(name, *EXACT)


def test_textures_as_game_tools_write_them():
    def tga(kind, depth, data):
        return struct.pack("<2xB9x2H2B", kind, 2, 2, depth, 0x20) + data

    dds = bytearray(save("a.dds", np.zeros((2, 2, 4), np.uint8), pixel_format="BC3").read_bytes())
    dds[128:132] = struct.pack("<I", 87)
    for name, data in {
        "padding.tga": tga(2, 32, b"\0\0\xff\0" * 4),
        "15-bit.tga": tga(2, 15, b"\0\x7c" * 4),
        "one run.tga": tga(10, 24, b"\x83\0\0\xff"),
        "bgra.dds": dds[:148] + b"\0\0\xff\xff" * 4,
    }.items():
        Path(name).write_bytes(data)
        assert set(result_of(name)[1, 1].tolist()[::3]) == {255}, name  # red, and any alpha
        assert result_of(name)[1, 1, 1:3].tolist() == [0, 0]


def test_a_jpeg_2000_of_few_bits_reaches_white():
    Path("a.jp2").write_bytes(imagecodecs.jpeg2k_encode(PHOTO[..., 0] >> 4, bitspersample=4))
    assert np.array_equal(result_of("a.jp2"), (PHOTO[..., 0] >> 4) * 17)


def test_inks_in_a_jpeg_are_not_inverted():
    Image.fromarray(PHOTO).convert("CMYK").save("a.jpg", quality=100)
    assert difference(result_of("a.jpg"), PHOTO).mean() < 2


def test_a_deep_tiff_in_one_large_strip_is_read():
    pixels = np.random.default_rng(0).integers(0, 65536, (2700, 2700, 3), np.uint16)
    tifffile.imwrite("a.tif", pixels, compression="lzw", rowsperstrip=2700)
    assert Path("a.tif").stat().st_size > 50_000_000
    upscale("a.tif", "-m", "nearest", "-s", 1, "-o", "a.ppm")
    assert Path("a.ppm").read_bytes().endswith(pixels.astype(">u2").tobytes())


def test_each_way_that_a_tiff_stores_colour_is_read():
    image, bits = Image.fromarray(PHOTO), Image.fromarray(PHOTO).convert("1")
    bits.save("fax.tif", compression="group4")
    image.save("jpeg.tif", compression="jpeg", quality=100)
    rgb = pyvips.Image.new_from_array(PHOTO, interpretation="srgb")
    rgb.colourspace("lab").colourspace("labq").tiffsave("lab.tif")
    rgb.colourspace("labs").tiffsave("deep-lab.tif")
    tifffile.imwrite("negative.tif", 255 - PHOTO[..., 0], photometric="miniswhite")
    tifffile.imwrite("four-bits.tif", PHOTO[..., 0] >> 4, bitspersample=4)
    half_clear = np.dstack([PHOTO // 2, np.full(PHOTO.shape[:2], 128, np.uint8)])
    tifffile.imwrite("premultiplied.tif", half_clear, extrasamples=["assocalpha"])
    for name, expected in {
        "fax": np.asarray(bits) * 255,
        "negative": PHOTO[..., 0],
        "four-bits": (PHOTO[..., 0] >> 4) * 17,
        "premultiplied": np.dstack([PHOTO, half_clear[..., 3]]),
        "deep-lab": DEEP,
    }.items():
        assert difference(result_of(f"{name}.tif"), expected).mean() < 0.005 * expected.max(), name
    for name in ("jpeg", "lab"):
        assert difference(result_of(f"{name}.tif"), PHOTO).mean() < 3, name


@pytest.mark.parametrize("orientation", [2, 3, 5, 6, 8])
def test_a_ycbcr_tiff_is_set_upright(orientation):
    image = Image.fromarray(PHOTO)
    image.getexif()[Base.Orientation] = orientation
    turned = [(Base.Orientation, "H", 1, orientation)]
    planes = np.asarray(image.convert("YCbCr"))
    tifffile.imwrite("a.tif", planes, photometric="ycbcr", subsampling=(1, 1), extratags=turned)
    assert difference(result_of("a.tif"), np.asarray(ImageOps.exif_transpose(image))).max() <= 3


@pytest.mark.parametrize("pixels", [PHOTO, DEEP, DEEP[..., :2], PHOTO[..., :1]], ids=np.shape)
def test_jpeg_xl_and_jpeg_2000_keep_every_bit(pixels):
    pixels = np.ascontiguousarray(pixels).clip(1)
    Path("a.jxl").write_bytes(pyjpegxl.encode_from_numpy(pixels, lossless=True))
    Path("a.jp2").write_bytes(imagecodecs.jpeg2k_encode(pixels, reversible=True))
    upscale("a.jxl", *EXACT, "-o", "b.jxl")
    assert np.array_equal(imagecodecs.imread("b.jxl")[::2, ::2], pixels.squeeze())
    assert np.array_equal(result_of("a.jp2"), pixels.squeeze())


def test_jpeg_xl_keeps_a_photographs_metadata_and_is_lossy_like_it():
    exif = Image.Exif()
    exif.update({Base.Make: "Acme", Base.Orientation: 6})
    save("a.jpg", SAMPLE[:64], exif=exif, xmp=b"<x/>")
    upscale("a.jpg", *EXACT, "-o", "b.jxl")
    upscale("b.jxl", *EXACT, "-o", "c.png")
    result, source = Image.open("c.png"), ImageOps.exif_transpose(Image.open("a.jpg"))
    assert 0 < difference(np.asarray(result)[::4, ::4], np.asarray(source)).mean() < 2
    assert (result.getexif()[Base.Make], result.info["xmp"]) == ("Acme", b"<x/>")


def test_a_jpeg_xl_is_written_in_srgb():
    p3 = pyvips.Image.new_from_array(PHOTO, interpretation="srgb").icc_transform("p3")
    p3.pngsave("a.png")
    assert "converted to sRGB" in upscale("a.png", *EXACT, "-o", "b.jxl").stderr
    gap = difference(imagecodecs.imread("b.jxl")[::2, ::2], PHOTO).mean()
    assert gap < 0.6 < 2 < difference(p3.numpy(), PHOTO).mean()


def test_what_is_valid_but_not_read_is_not_called_damaged():
    Path("a.jxl").write_bytes(imagecodecs.jpegxl_encode(np.stack([PHOTO, PHOTO[::-1]])))
    tifffile.imwrite("a.tif", PHOTO, photometric="icclab")
    assert all("cannot read" in row["error"] for row in rows("a.jxl", "a.tif", *EXACT, status=1))


def test_jpeg_xl_names_its_extra_before_any_work(photo):
    without = (
        "import sys; sys.modules['pyjpegxl'] = None; from upscale.__main__ import main; main()"
    )
    for args in ([REPORTS / "picture.jxl"], [photo, "--format", "jxl", "--dry-run"]):
        done = subprocess.run([sys.executable, "-c", without, *args], capture_output=True)
        assert (done.returncode, b"jxl extra" in done.stderr) == (1, True)


def test_no_librarys_words_reach_the_user():
    Path("in").mkdir()
    for path in REPORTS.iterdir():
        data = path.read_bytes()
        Path("in", path.name).write_bytes(data[: len(data) * 2 // 3])
    *lines, _ = upscale("in", *EXACT, status=1).stderr.splitlines()[1:]
    ours = "it ends early|it cannot be decoded|its picture data ends early, or has a hole"
    assert len(lines) == len(list(REPORTS.iterdir()))
    for line in lines:
        assert re.fullmatch(rf"error: in/\S+: damaged or truncated: ({ours})", line)
