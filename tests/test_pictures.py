"""Single files through the command: formats, depth, alpha and frames."""

import io
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import pyvips
import tifffile
from PIL import GifImagePlugin, Image, ImageSequence
from support import PHOTO, SAMPLE, difference, error, files_in, load, reduced, rows, save, upscale

from upscale import Upscaler
from upscale.jobs import footprint
from upscale.jobs.plan import Destination, make_plan
from upscale.jobs.request import Request
from upscale.pipeline.enlarger import Settings
from upscale.pipeline.sizing import Goal
from upscale.predictors.models import open_model

# With `nearest`, each result has one right value.
EXACT = ("-m", "nearest", "-s", 2)
RGBA = np.dstack([PHOTO, np.tile(np.repeat(np.uint8([0, 100, 255]), 16), (32, 1))])
DEEP = np.random.default_rng(0).integers(1, 65536, (12, 10, 4), np.uint16)


def doubled(pixels):
    return pixels.repeat(2, 0).repeat(2, 1)


def decoded(path, mode="RGB"):
    with Image.open(path) as image:
        return np.asarray(image.convert(mode))


def test_each_format_gives_its_own_and_lossless_stays_lossless():
    lossless, lossy = ["png", "tif", "bmp", "tga", "qoi", "ppm", "ico", "webp"], ["jpg", "avif"]
    for extension in lossless + lossy:
        save(f"in/a.{extension}", PHOTO, lossless=True, sizes=[(48, 32)])
    save("in/lossy.webp", PHOTO)
    upscale("in", *EXACT)
    for source in Path("in").iterdir():
        result = Path("in_x2", source.name)
        assert Image.open(result).format == Image.open(source).format
        gap = difference(decoded(result), doubled(decoded(source)))
        assert (
            gap.max() == 0
            if source.stem == "a" and source.suffix[1:] in lossless
            else 0 < gap.mean() < 3
        )


def test_content_decides_the_format_not_the_name():
    save("really_jpeg.png", PHOTO, format="JPEG")
    save("no_extension", PHOTO, format="PNG")
    outputs = [row["output"] for row in rows("really_jpeg.png", "no_extension", *EXACT)]
    assert outputs == ["really_jpeg_x2_nearest.jpg", "no_extension_x2_nearest.png"]


def test_png_stands_in_where_the_format_cannot_hold_the_result():
    save("in/icon.ico", SAMPLE, sizes=[(256, 256)])
    save("in/wide.webp", np.tile(PHOTO[:1], (1, 200, 1)))
    save("in/still.gif", PHOTO)
    lines = upscale("in", *EXACT).stdout.splitlines()
    assert sorted(files_in("in_x2")) == [
        "icon.png",
        "still.png",
        "wide.png",
    ]
    assert all("saved as PNG" in line for line in lines)
    assert "16383 a side; use --format png" in error("in/wide.webp", *EXACT, "--format", "webp")


def test_an_asked_format_is_obeyed_with_a_warning_for_each_loss():
    save("alpha.png", RGBA)
    assert "flattened onto white" in upscale("alpha.png", *EXACT, "-o", "flat.bmp").stderr
    expected = Image.alpha_composite(Image.new("RGBA", (48, 32), "white"), Image.fromarray(RGBA))
    assert difference(decoded("flat.bmp"), doubled(np.asarray(expected)[..., :3])).max() <= 1
    save("deep.png", DEEP[..., 0])
    assert "16-bit depth" in upscale("deep.png", *EXACT, "--format", "JPG").stderr
    assert Image.open("deep_x2_nearest.jpg").mode == "L"
    assert "contradicts" in error("deep.png", "--format", "png", "-o", "a.jpg", status=2)
    assert "cannot write '.xyz'" in error("deep.png", "-o", "a.xyz", status=2)


def test_jpeg_is_high_quality_without_subsampling_unless_asked(photo):
    upscale(photo, *EXACT, "-o", "high.jpg")
    upscale(photo, *EXACT, "-o", "low.jpg", "--quality", 40)
    for name, quality in (("high.jpg", 95), ("low.jpg", 40)):
        expected = Image.open(save("expected.jpg", PHOTO, quality=quality, subsampling=0))
        assert (Image.open(name).quantization, Image.open(name).layer) == (
            expected.quantization,
            expected.layer,
        )


def test_grey_and_sixteen_bits_come_through_exactly():
    Path("in").mkdir()
    expected = {}
    for channels in (1, 2, 3, 4):
        pixels = np.ascontiguousarray(DEEP[..., :channels])
        image = pyvips.Image.new_from_array(
            pixels, interpretation="rgb16" if channels > 2 else "grey16"
        )
        image.pngsave(f"in/{channels}.png")
        image.tiffsave(f"in/{channels}.tif", compression="lzw")
        expected[f"{channels}.png"] = expected[f"{channels}.tif"] = pixels.squeeze()
    Path("in/deep.ppm").write_bytes(b"P6\n10 12\n65535\n" + DEEP[..., :3].astype(">u2").tobytes())
    tifffile.imwrite(
        "in/float.tif", expected.setdefault("float.tif", PHOTO / np.float32(255)), photometric="rgb"
    )
    save("in/grey.png", expected.setdefault("grey.png", PHOTO[..., 0]))
    Path("in/ten.pgm").write_bytes(b"P5 2 1 1023 \0\0\3\xff")
    upscale("in", *EXACT)
    assert Path("in_x2/ten.pgm").read_bytes().endswith(bytes(4) + b"\xff" * 4)
    for name, pixels in expected.items():
        result = load(f"in_x2/{name}")
        assert result.dtype == pixels.dtype
        assert np.array_equal(result, doubled(pixels)), name
    assert (
        Path("in_x2/deep.ppm").read_bytes().endswith(doubled(DEEP[..., :3]).astype(">u2").tobytes())
    )


def test_palettes_one_bit_and_cmyk_are_expanded():
    Path("in").mkdir()
    names = {"P": "palette.png", "1": "bits.tif", "CMYK": "ink.tif"}
    for mode, name in names.items():
        Image.fromarray(PHOTO).convert(mode).save(f"in/{name}")
    upscale("in", *EXACT)
    for mode, name in names.items():
        assert Image.open(f"in_x2/{name}").mode == ("L" if mode == "1" else "RGB")
        assert np.array_equal(decoded(f"in_x2/{name}"), doubled(decoded(f"in/{name}")))


def test_alpha_comes_through_every_format_that_holds_it():
    names = [
        save(f"in/a.{extension}", RGBA, quality=100).name
        for extension in ("png", "webp", "avif", "tga", "qoi")
    ]
    names.append(save("in/a.tif", RGBA).name)
    upscale("in", *EXACT)
    for name in names:
        assert np.array_equal(decoded(f"in_x2/{name}", "RGBA")[..., 3], doubled(RGBA[..., 3])), name


def timeline(path):
    with Image.open(path) as image:
        frames = [
            (np.asarray(frame.convert("RGBA")), frame.info["duration"])
            for frame in ImageSequence.Iterator(image)
        ]
        image.seek(0)
        return frames, image.info.get("loop")


@pytest.mark.parametrize(
    ("extension", "loop"), [("gif", 0), ("gif", 3), ("gif", None), ("webp", 2), ("png", 5)]
)
def test_animations_keep_their_frames_timing_and_looping(extension, loop):
    frames = [Image.new("RGBA", (20, 12)) for _ in range(3)]
    for index, frame in enumerate(frames):
        frame.paste((250, 80 * index, 0, 255), (5 * index, 2, 5 * index + 6, 9))
    options = {"disposal": 2 if extension == "gif" else 1, "lossless": True} | (
        {} if loop is None else {"loop": loop}
    )
    frames[0].save(
        f"a.{extension}",
        save_all=True,
        append_images=frames[1:],
        duration=[40, 250, 1000],
        **options,
    )
    upscale(f"a.{extension}", *EXACT, "-o", "out/")
    result, result_loop = timeline(f"out/a.{extension}")
    assert ([duration for _, duration in result], result_loop) == ([40, 250, 1000], loop)
    for (pixels, _), frame in zip(result, frames, strict=True):
        assert np.array_equal(pixels * (pixels[..., 3:] > 0), doubled(np.asarray(frame)))
    assert (
        "only the first of 3 frames" in upscale(f"a.{extension}", *EXACT, "-o", "first.tga").stderr
    )


@pytest.mark.parametrize(
    ("disposals", "expected"),
    [
        ((1, 1, 1), ["rrrr", "rgrr", "rgrb"]),
        ((2, 1, 1), ["rrrr", ".g..", ".g.b"]),
        ((1, 2, 1), ["rrrr", "rgrr", "r..b"]),
        ((1, 3, 1), ["rrrr", "rgrr", "rrrb"]),
    ],
)
def test_a_gif_that_starts_opaque_is_shown_as_browsers_show_it(disposals, expected):
    colours = {".": (0, 0, 0, 0), "r": (255, 0, 0, 255), "g": (0, 255, 0, 255)}
    colours["b"] = 0, 0, 255, 255
    data = []
    for (left, text), disposal in zip([(0, "rrrr"), (1, "g."), (3, "b")], disposals, strict=True):
        piece = Image.frombytes("P", (len(text), 1), bytes(map(list(colours).index, text)))
        piece.putpalette([level for colour in colours.values() for level in colour[:3]])
        data = data or GifImagePlugin.getheader(piece, info={"duration": 50})[0]
        clear = {"transparency": 0} if "." in text else {}
        data += GifImagePlugin.getdata(piece, (left, 0), disposal=disposal, duration=50, **clear)
    Path("a.gif").write_bytes(b"".join(data) + b";")
    upscale("a.gif", *EXACT, "-o", "large.png")
    for (pixels, _), text in zip(timeline("large.png")[0], expected, strict=True):
        shown = np.uint8([[colours[letter] for letter in text]])
        assert np.array_equal(pixels * (pixels[..., 3:] > 0), doubled(shown))
    assert Image.open("large.png").has_transparency_data == ("." in "".join(expected))


def animation(name, frames, **options):
    first, *others = map(Image.fromarray, frames)
    first.save(name, save_all=True, append_images=others, **{"duration": 50} | options)
    return name


def test_each_grey_frame_of_a_gif_has_its_own_palette():
    ramp = np.arange(256, dtype=np.uint8).reshape(16, 16)
    frames = [ramp // 4 + 100, ramp, 255 - ramp]
    upscale(animation("a.gif", frames), *EXACT, "-o", "large.png")
    for (pixels, _), frame in zip(timeline("large.png")[0], frames, strict=True):
        assert np.array_equal(pixels[..., :3], doubled(np.dstack([frame] * 3)))


@pytest.mark.parametrize("clear", [False, True])
def test_a_gif_keeps_white_white_and_still_areas_still(clear):
    frames = np.full((4, 64, 48, 4), 255, np.uint8)
    frames[:, :32, :, :3], frames[:, 48:, :, 3] = PHOTO, 0 if clear else 255
    for index, frame in enumerate(frames):
        frame[52:60, 8 * index :][:, :8] = 60 * index, 200, 0, 255
    upscale(animation("a.png", frames if clear else frames[..., :3]), *EXACT, "-o", "large.gif")
    shown = np.array([load("large.gif", page=index) for index in range(4)])
    if not clear:  # where pixels turn clear, GIF must erase all that the frame drew
        assert (shown[1:, :96] == shown[0, :96]).all()
    assert (shown[:, 64:96] == 255).all()
    for pixels, frame in zip(shown, map(doubled, frames), strict=True):
        assert np.array_equal(pixels[..., 3], frame[..., 3])
        assert difference(pixels, frame)[frame[..., 3] > 0].mean() < 2


def test_a_gif_keeps_the_length_of_times_that_it_cannot_hold():
    source = animation("a.png", [np.roll(PHOTO, n, 0) for n in range(6)], duration=33, loop=1)
    upscale(source, *EXACT, "-o", "large.gif")
    assert [duration for _, duration in timeline("large.gif")[0]] == [30, 40, 30, 30, 40, 30]
    assert "loops for ever" in upscale(source, *EXACT, "-o", "large.avif").stderr


def png_of(*chunks):
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + tag + data + struct.pack(">I", zlib.crc32(tag + data))
        for tag, data in (*chunks, (b"IEND", b""))
    )


def test_a_deep_grey_animation_keeps_its_levels():
    def control(number):
        return b"fcTL", struct.pack(">5I2H2B", number, 1, 1, 0, 0, 1, 10, 0, 0)

    header = b"IHDR", struct.pack(">2I5B", 1, 1, 16, 0, 0, 0, 0)
    first, second = (zlib.compress(bytes([0, level, 7])) for level in (30, 120))
    frames = control(0), (b"IDAT", first), control(1), (b"fdAT", struct.pack(">I", 2) + second)
    Path("a.png").write_bytes(png_of(header, (b"acTL", struct.pack(">2I", 2, 0)), *frames))
    upscale("a.png", *EXACT, "-o", "large.png")
    assert [pixels[0, 0, 0] for pixels, _ in timeline("large.png")[0]] == [30, 120]


def test_a_png_that_lacks_rows_is_refused_but_black_rows_are_not():
    header, row = (b"IHDR", struct.pack(">2I5B", 4, 4, 8, 0, 0, 0, 0)), b"\0" + b"\xc8" * 4
    for name, data in {"short.png": row * 2, "black.png": row * 2 + bytes(10)}.items():
        Path(name).write_bytes(png_of(header, (b"IDAT", zlib.compress(data))))
    results = rows("short.png", "black.png", *EXACT, status=1)
    assert [row["status"] for row in results] == ["failed", "done"]


def test_a_tiff_keeps_its_pages_but_not_its_thumbnail():
    pages = [PHOTO, DEEP[..., 0]]
    with tifffile.TiffWriter("scan.tif") as writer:
        writer.write(pages[0], photometric="rgb")
        writer.write(PHOTO[::4, ::4], photometric="rgb", subfiletype=1)
        writer.write(pages[1])
    upscale("scan.tif", *EXACT, "-o", "large.tif")
    with tifffile.TiffFile("large.tif") as result:
        for page, pixels in zip(result.pages, pages, strict=True):
            assert np.array_equal(page.asarray(), doubled(pixels))
            assert "shape" not in page.description


def test_a_phones_mpo_is_one_picture():
    save(
        "phone.jpg",
        PHOTO,
        format="MPO",
        save_all=True,
        append_images=[Image.fromarray(PHOTO[::2, ::2])],
    )
    assert "warning" not in upscale("phone.jpg", *EXACT, "-o", "large.jpg").stderr
    assert (Image.open("large.jpg").format, Image.open("large.jpg").size) == ("JPEG", (96, 64))


def test_heic_becomes_jpeg_and_names_its_extra_where_that_is_absent():
    pillow_heif.from_pillow(Image.fromarray(SAMPLE[:64, :96])).save("a.heic", quality=95)
    (row,) = rows("a.heic", *EXACT)
    assert row["output"] == "a_x2_nearest.jpg"
    assert difference(reduced(decoded(row["output"]), 2), SAMPLE[:64, :96]).mean() < 3
    without = (
        "import sys; sys.modules['pillow_heif'] = None; from upscale.__main__ import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", without, "a.heic"], capture_output=True, text=True)
    assert (done.returncode, "heic extra" in done.stderr) == (1, True)


def test_camera_raw_is_refused_and_not_taken_for_its_thumbnail():
    tifffile.imwrite("a.dng", PHOTO, photometric="rgb", extratags=[(50706, "B", 4, (1, 4, 0, 0))])
    with tifffile.TiffWriter("a.nef") as writer:
        writer.write(PHOTO, photometric="rgb", subfiletype=1, subifds=1)
        writer.write(DEEP[..., 0], photometric="cfa")
    Path("a.cr2").write_bytes(b"II*\0\x10\0\0\0CR\2\0" + bytes(100))
    assert all(
        "develop it first" in row["error"] for row in rows("a.dng", "a.nef", "a.cr2", status=1)
    )


def test_truncated_and_empty_files_are_errors():
    for extension in (
        "png",
        "jpg",
        "webp",
        "avif",
        "tif",
        "gif",
        "bmp",
        "ico",
        "tga",
        "qoi",
        "ppm",
    ):
        path = save(f"in/cut.{extension}", SAMPLE[:96, :96])
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    Path("in/closed.jpg").write_bytes(Path("in/cut.jpg").read_bytes() + b"\xff\xd9")
    Path("in/empty.png").touch()
    Path("in/text.png").write_text("<html>404</html>")
    for size in (["-s", 2], ["--width", 10]):
        assert [
            row["input"]
            for row in rows("in", "-m", "nearest", *size, "-o", "out", status=1)
            if not row["error"]
        ] == []
        assert not list(Path("out").glob("*"))


def claiming(width, height):
    """A small PNG whose header claims this size."""
    data = bytearray(save("claim.png", PHOTO).read_bytes())
    data[16:24] = struct.pack(">2I", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    Path("claim.png").write_bytes(data)
    return "claim.png"


def test_limits_are_checked_from_the_header():
    assert rows(claiming(20000, 12500), "-s", 2, "--dry-run")[0]["status"] == "planned"
    assert "300 megapixels; raise it with --max-megapixels" in error(claiming(20000, 16000))
    assert (
        rows("claim.png", "-s", 2, "--dry-run", "--max-megapixels", 400)[0]["status"] == "planned"
    )
    assert "--max-megapixels" in error(claiming(10**6, 10**6))


def test_a_job_that_cannot_fit_in_memory_is_refused():
    assert "GB of memory" in error(claiming(4000, 3000), "-s", 1000)


def test_an_output_that_cannot_stream_must_fit_in_memory(monkeypatch):
    monkeypatch.setattr(footprint, "usable_memory", lambda: 500_000_000)
    request = Request(Goal(4), Settings(open_model("scnet-t")))
    png, webp = (
        make_plan([Path(claiming(4000, 3000))], Destination(), request.in_format(name)).results[0]
        for name in ("png", "webp")
    )
    assert png.error is None
    assert "use --format png" in webp.error


def test_sizes_and_their_names(photo):
    cases = {
        "x1.5": ["-s", 1.5],
        "w100": ["--width", 100],
        "h64": ["--height", 64],
        "500x48": ["--width", 500, "--height", 48],
    }
    for (label, args), size in zip(
        cases.items(), [(72, 48), (100, 67), (96, 64), (72, 48)], strict=True
    ):
        upscale(photo, *args)
        assert Image.open(f"photo_{label}_scnet-real.png").size == size


def test_a_picture_that_is_large_enough_is_passed_through():
    source = save("large.jpg", PHOTO)
    assert "already large enough" in upscale(source, "--width", 40, "-o", "same.jpg").stdout
    assert Path("same.jpg").read_bytes() == source.read_bytes()


def test_the_command_gives_what_the_library_gives(photo):
    upscale(photo, "-s", 2, "--ensemble", "--wrap", "--tile", 11, "-o", "a.png")
    assert difference(load("a.png"), Upscaler(scale=2, ensemble=True, wrap=True)(PHOTO)).max() <= 1


def test_standard_output_carries_the_picture_alone(photo):
    piped = upscale("-", *EXACT, input=photo.read_bytes(), encoding=None).stdout
    upscale("-", *EXACT, "-o", "file.png", input=photo.read_bytes(), encoding=None)
    assert piped == Path("file.png").read_bytes()
    tiff = upscale(photo, *EXACT, "-o", "-", "--format", "tiff", encoding=None).stdout
    assert np.array_equal(decoded(io.BytesIO(tiff)), doubled(PHOTO))
    assert upscale("-", input=photo.read_bytes()[:500], encoding=None, status=1).stdout == b""


def test_the_kind_of_file_does_not_choose_the_model():
    save("in/a.jpg", PHOTO, quality=60)
    save("in/b.png", decoded("in/a.jpg"))
    results = rows("in", "--format", "png")
    assert {row["model"] for row in results} == {Upscaler().model.name}
    assert np.array_equal(load("in_x4/a.png"), load("in_x4/b.png"))


def test_less_common_tiffs_come_out_right():
    Path("in").mkdir()
    planes = PHOTO.transpose(2, 0, 1)
    tifffile.imwrite(
        "in/planar.tif", planes, photometric="rgb", planarconfig="separate", tile=(16, 16)
    )
    tifffile.imwrite("in/big.tif", PHOTO, photometric="rgb", bigtiff=True, byteorder=">")
    tifffile.imwrite(
        "in/lzma.tif", PHOTO.astype(np.uint16) * 257, photometric="rgb", compression="lzma"
    )
    tifffile.imwrite("in/double.tif", PHOTO / 255, photometric="rgb")
    tifffile.imwrite("in/spare.tif", RGBA, photometric="rgb", extrasamples=["unspecified"])
    Image.fromarray(PHOTO).convert("YCbCr").save("in/ycbcr.tif", compression="tiff_lzw")
    assert "spare.tif: its channels beyond" in upscale("in", *EXACT, "--format", "bmp").stderr
    for source in Path("in").iterdir():
        gap = difference(decoded(f"in_x2/{source.stem}.bmp"), doubled(PHOTO))
        assert gap.max() <= (3 if source.stem == "ycbcr" else 0), source


def test_a_half_clear_frame_over_an_opaque_one_is_opaque():
    red, blue = (
        Image.new("RGBA", (8, 8), colour) for colour in ((255, 0, 0, 255), (0, 0, 255, 128))
    )
    red.save("a.png", save_all=True, append_images=[blue], blend=1, duration=50)
    upscale("a.png", *EXACT, "-o", "b.png")
    assert timeline("b.png")[0][1][0][0, 0].tolist() == [127, 0, 128, 255]


def test_cuts_that_decoders_overlook_are_errors():
    frames = [Image.fromarray(PHOTO), Image.fromarray(PHOTO[::-1])]
    frames[0].save("a.gif", save_all=True, append_images=frames[1:], duration=50)
    data = Path("a.gif").read_bytes()
    Path("a.gif").write_bytes(data[: data.rindex(b"!\xf9\x04")])  # between two frames
    tifffile.imwrite("a.tif", SAMPLE, photometric="rgb", tile=(64, 64))
    Path("a.tif").write_bytes(Path("a.tif").read_bytes()[:100_000])
    Image.fromarray(SAMPLE).convert("CMYK").save("a.jpg")
    Path("a.jpg").write_bytes(Path("a.jpg").read_bytes()[:10_000] + b"\xff\xd9")
    assert all(
        "ends early" in row["error"] for row in rows("a.gif", "a.tif", "a.jpg", *EXACT, status=1)
    )
