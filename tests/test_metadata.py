import io
import struct
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import pyvips
from PIL import Image, ImageCms, ImageOps, IptcImagePlugin, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base
from support import PHOTO, difference, reduced, rows, save, upscale

EXACT = ("-m", "nearest", "-s", 2)
HOLDERS = ["jpg", "png", "webp", "avif", "tif"]
XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="r"><rdf:Description
 xmlns:tiff="t" xmlns:exif="e" xmlns:dc="d" xmlns:hdrgm="h"
 tiff:Orientation="6" hdrgm:Version="1.0">
<exif:PixelXDimension>48</exif:PixelXDimension><dc:title>Launch</dc:title>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


def profile(name):
    """One of the profiles that are built into libvips."""
    return (
        pyvips.Image.new_from_array(PHOTO, interpretation="srgb")
        .icc_transform(name)
        .get("icc-profile-data")
    )


def camera_file(name):
    exif = Image.Exif()
    exif.update({Base.Make: "Acme", Base.Orientation: 6})
    exif[IFD.Exif] = {Base.DateTimeOriginal: "2020:01:02 03:04:05", Base.ExifImageWidth: 48}
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N"}
    return save(
        name, PHOTO, exif=exif.tobytes(), icc_profile=profile("p3"), xmp=XMP, dpi=(300, 150)
    )


def assert_kept(path):
    with Image.open(path) as result:
        exif = result.getexif()
        assert result.size == (64, 96)
        assert result.info["icc_profile"] == profile("p3")
        assert (exif[Base.Make], exif.get(Base.Orientation)) == ("Acme", None)
        assert exif.get_ifd(IFD.Exif) == {Base.DateTimeOriginal: "2020:01:02 03:04:05"}
        assert exif.get_ifd(IFD.GPSInfo)[GPS.GPSLatitudeRef] == "N"
        dpi = result.info.get("dpi") or (exif[Base.XResolution], exif[Base.YResolution])
        assert tuple(map(round, dpi)) == (150, 300)
        description = ElementTree.fromstring(result.info["xmp"])[0][0]
        assert (description.attrib, [child.text for child in description]) == ({}, ["Launch"])


@pytest.mark.parametrize("extension", HOLDERS)
def test_true_metadata_is_kept_and_false_fields_go(extension):
    upscale(camera_file("a.jpg"), *EXACT, "-o", f"b.{extension}")
    assert_kept(f"b.{extension}")
    upscale(f"b.{extension}", "-s", 1, "--format", extension, "--quality", 90, "-o", "again/")
    assert_kept(f"again/b.{extension}")


def test_every_orientation_is_applied_once():
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[Base.Orientation] = orientation
        for extension in HOLDERS:
            save(
                f"in/{orientation}.{extension}",
                PHOTO,
                exif=exif.tobytes(),
                **({} if extension == "tif" else {"quality": 95}),
            )
    upscale("in", *EXACT)
    for path in Path("in").iterdir():
        before, after = (
            np.asarray(ImageOps.exif_transpose(Image.open(p)))
            for p in (f"in/{path.stem}.png", f"in_x2/{path.name}")
        )
        assert difference(reduced(after, 2), before).mean() < 4, path


def test_the_exif_thumbnail_is_dropped():
    thumbnail = save("thumbnail.jpg", PHOTO[::8, ::8]).read_bytes()
    first = struct.pack("<HHHI4sI", 1, Base.Make, 2, 4, b"Abc\0", 26)
    second = struct.pack(
        "<H" + "HHII" * 2 + "I", 2, 0x201, 4, 1, 56, 0x202, 4, 1, len(thumbnail), 0
    )
    save("a.jpg", PHOTO, exif=b"Exif\0\0II*\0\x08\0\0\0" + first + second + thumbnail)
    assert Image.open("a.jpg").getexif().get_ifd(IFD.IFD1)
    upscale("a.jpg", *EXACT, "-o", "b.jpg")
    assert Image.open("b.jpg").getexif()[Base.Make] == "Abc"
    assert thumbnail not in Path("b.jpg").read_bytes()


def test_broken_exif_does_not_cost_the_picture():
    save("a.jpg", PHOTO, exif=b"Exif\0\0not a directory at all")
    save("b.png", PHOTO, exif=b"Exif\0\0II*\0\xff\xff\xff\x7f")
    upscale("a.jpg", "b.png", *EXACT, "-o", "out")
    assert Image.open("out/a.jpg").size == Image.open("out/b.png").size == (96, 64)


def test_png_colour_chunks_survive_even_strip():
    chunks = {
        b"gAMA": struct.pack(">I", 70000),
        b"cHRM": bytes(range(32)),
        b"sRGB": b"\1",
        b"cICP": b"\x0c\x0d\0\1",
    }
    info = PngImagePlugin.PngInfo()
    for chunk in chunks.items():
        info.add(*chunk)
    info.add_text("Author", "someone")
    save("a.png", PHOTO, pnginfo=info)
    for name, args in (("kept.png", []), ("bare.png", ["--strip"])):
        upscale("a.png", *EXACT, "-o", name, *args)
        assert all(tag + data in Path(name).read_bytes() for tag, data in chunks.items())
        assert ("Author" in Image.open(name).info) == (not args)


def test_strip_leaves_only_the_colours():
    upscale(camera_file("a.jpg"), *EXACT, "--strip", "-o", "b.jpg")
    result = Image.open("b.jpg")
    assert (result.size, result.info["icc_profile"]) == ((64, 96), profile("p3"))
    assert not result.info.keys() & {"exif", "xmp", "dpi"}


def test_dpi_is_set_wherever_the_file_states_it():
    exif = Image.Exif()
    exif.update({Base.XResolution: 72, Base.YResolution: 72, Base.ResolutionUnit: 2})
    upscale(save("a.jpg", PHOTO, exif=exif, dpi=(72, 72)), *EXACT, "--dpi", 600, "-o", "b.jpg")
    assert Image.open("b.jpg").info["dpi"] == (600, 600)
    assert Image.open("b.jpg").getexif()[Base.XResolution] == 600


@pytest.mark.parametrize(
    ("name", "mode", "output"), [("cmyk", "CMYK", "b.png"), ("p3", "RGB", "b.bmp")]
)
def test_a_profile_that_cannot_be_kept_is_applied(name, mode, output):
    Image.fromarray(PHOTO).convert(mode).save("a.jpg", icc_profile=profile(name))
    upscale("a.jpg", *EXACT, "-o", output)
    source, srgb = (
        ImageCms.ImageCmsProfile(io.BytesIO(profile(name))),
        ImageCms.createProfile("sRGB"),
    )
    expected = np.asarray(
        ImageCms.profileToProfile(Image.open("a.jpg"), source, srgb, outputMode="RGB")
    )
    assert "icc_profile" not in Image.open(output).info
    assert difference(reduced(np.asarray(Image.open(output)), 2), expected).mean() < 1.5
    assert difference(np.asarray(Image.open("a.jpg").convert("RGB")), expected).mean() > 2


@pytest.mark.parametrize("extension", HOLDERS)
def test_text_outside_ascii_survives(extension):
    exif = Image.Exif()
    exif[Base.Copyright] = "© José".encode()
    upscale(save("a.jpg", PHOTO, exif=exif), *EXACT, "-o", f"b.{extension}")
    assert "© José".encode() in Path(f"b.{extension}").read_bytes()


def test_a_maker_note_stays_where_its_inner_offsets_point():
    exif = Image.Exif()
    exif.update(
        {Base.Orientation: 3, Base.Make: "Acme", IFD.Exif: {Base.MakerNote: b"the note itself"}}
    )
    upscale(save("a.jpg", PHOTO, exif=exif), *EXACT, "-o", "b.jpg")
    before, after = (Image.open(name).info["exif"] for name in ("a.jpg", "b.jpg"))
    assert before.index(b"the note itself") == after.index(b"the note itself")
    assert Image.open("b.jpg").getexif().get_ifd(IFD.Exif)[Base.MakerNote] == b"the note itself"
    assert Image.open("b.jpg").info["jfif_unit"] == 0  # and no DPI is made up


def test_a_jpegs_caption_and_comment_are_kept():
    caption = b"\x1c\x02\x78\x00\x05Hello"
    segment = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + struct.pack(">I", len(caption)) + caption
    save(
        "a.jpg",
        PHOTO,
        comment="note",
        extra=b"\xff\xed" + struct.pack(">H", len(segment) + 2) + segment,
    )
    upscale("a.jpg", *EXACT, "-o", "b.jpg")
    assert IptcImagePlugin.getiptcinfo(Image.open("b.jpg")) == IptcImagePlugin.getiptcinfo(
        Image.open("a.jpg")
    )
    assert (b"Hello" in Path("b.jpg").read_bytes(), Image.open("b.jpg").info["comment"]) == (
        True,
        b"note",
    )


def test_a_profile_for_another_colour_space_is_ignored():
    upscale(save("grey.png", PHOTO[..., 0], icc_profile=profile("p3")), *EXACT, "-o", "b.bmp")
    assert np.array_equal(np.asarray(Image.open("b.bmp"))[::2, ::2], PHOTO[..., 0])


def test_any_png_text_is_only_text_and_imagemagicks_xmp_is_kept():
    xmp, texts = b"<x:xmpmeta><dc:rights>Ours</dc:rights></x:xmpmeta>", PngImagePlugin.PngInfo()
    texts.add_text("dpi", "72.0")
    texts.add_text("workflow", "step, " * 300_000, zip=True)
    texts.add_text("Raw profile type xmp", f"\nxmp\n{len(xmp):8}\n{xmp.hex()}\n")
    upscale(save("a.png", PHOTO, pnginfo=texts), *EXACT, "-o", "b.png")
    assert all(kept in Path("b.png").read_bytes() for kept in (xmp, b"workflow", b"72.0"))


@pytest.mark.parametrize("extension", HOLDERS)
def test_resuming_with_strip_redoes_an_output_that_has_metadata(extension):
    exif = Image.Exif()
    exif[Base.Model] = "A camera"
    job = save("a.jpg", PHOTO, exif=exif), *EXACT, "-o", f"b.{extension}", "--dpi", 300
    upscale(*job)
    statuses = [rows(*job, "--strip", "--resume")[0]["status"] for _ in range(2)]
    assert statuses == ["done", "skipped"]
    assert b"A camera" not in Path(f"b.{extension}").read_bytes()
