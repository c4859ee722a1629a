"""Videos. FFmpeg's own programs make the clips and read the results."""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np
import pytest
from support import COMMAND, SAMPLE, difference, error, files_in, rows, save, upscale

from upscale import UpscaleError, Upscaler
from upscale.video.steadying import steadied

pytestmark = pytest.mark.skipif(not shutil.which("ffprobe"), reason="needs ffmpeg and ffprobe")
EXACT = ("-m", "nearest", "-s", 2)
MOVING = "-f lavfi -i testsrc2=size=96x64:rate=30:duration=1"
TONE = "-f lavfi -i sine=duration=1"
H264 = "-c:v libx264 -pix_fmt yuv420p"
BARS = np.uint8([[200, 30, 30], [30, 200, 30], [30, 30, 200], [220, 180, 150]])


def ffmpeg(line, *more):
    command = ["ffmpeg", "-v", "error", "-y", *line.split(), *more]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def probe(path, what="streams", select=None):
    chosen = ["-select_streams", select] if select else []
    command = ["ffprobe", "-v", "error", *chosen, f"-show_{what}", "-of", "json", f"file:{path}"]
    return json.loads(subprocess.check_output(command))[what]


def times(path, select="v"):
    """When each packet is shown."""
    found = probe(path, "packets", select)
    return sorted(float(packet["pts_time"]) for packet in found if "D" not in packet["flags"])


def shown(path, scaling="", pixel_format="rgb24"):
    """Each frame, as a player shows it."""
    (video,) = probe(path, select="v")
    size = video["height"], video["width"]
    turned = any(side.get("rotation", 0) % 180 for side in video.get("side_data_list", []))
    flags = f"scale=flags=accurate_rnd+full_chroma_int{scaling}"
    data = ffmpeg(f"-i {path} -vf {flags} -vsync passthrough -f rawvideo -pix_fmt {pixel_format} -")
    kind = np.uint8 if pixel_format == "rgb24" else np.uint16
    return np.frombuffer(data, kind).reshape(-1, *size[:: -1 if turned else 1], 3)


def sound(path):
    return ffmpeg(f"-i {path} -map 0:a -c copy -f data -")


def test_a_phones_clip_keeps_its_times_sound_and_tags_and_is_upright():
    uneven = (
        "-vf settb=1/90000,setpts=N/30/TB+N*N/3000/TB -vsync passthrough -enc_time_base 1/90000"
    )
    ffmpeg(f"{MOVING} -itsoffset 0.25 {TONE} {uneven} {H264} -c:a aac plain.mp4")
    ffmpeg("-i plain.mp4 -copyts -c copy -metadata:s:v rotate=90 -metadata title=Beach clip.mp4")
    if not probe("clip.mp4")[0].get("side_data_list"):  # FFmpeg 7 has another way to say it
        ffmpeg("-display_rotation 90 -i plain.mp4 -copyts -c copy -metadata title=Beach clip.mp4")
    (row,) = rows("clip.mp4", *EXACT)
    large = row["output"]
    assert (large, row["input_size"]) == ("clip_x2_nearest.mp4", [64, 96])
    assert len(set(np.diff(times("clip.mp4")).round(4))) > 10
    assert times(large) == pytest.approx(times("clip.mp4"), abs=1e-4)
    assert times(large, "a") == pytest.approx(times("clip.mp4", "a"), abs=1e-4)
    assert times(large, "a")[0] > 0.2
    assert sound(large) == sound("clip.mp4")
    assert probe(large, "format")["tags"]["title"] == "Beach"
    assert difference(shown(large)[:, ::2, ::2], shown("clip.mp4")).mean() < 9
    assert files_in(".").keys() == {"plain.mp4", "clip.mp4", large}


@pytest.mark.parametrize(
    ("name", "options", "output", "codecs"),
    [
        ("a.mov", f"{H264} -c:a pcm_s16le", "a.mov", ["h264", "pcm_s16le"]),
        ("a.mkv", f"{H264} -c:a flac", "a.mkv", ["h264", "flac"]),
        ("a.webm", "-c:v libvpx -c:a libopus", "a.webm", ["vp9", "opus"]),
        ("a.avi", "-c:v mpeg4 -bf 2 -c:a libmp3lame", "a.mp4", ["h264", "mp3"]),
        ("a.avi", f"{H264} -c:a pcm_s16le", "a.mp4", ["h264", "aac"]),
        ("a.mpg", "-c:v mpeg2video -c:a mp2", "a.mp4", ["h264", "aac"]),
        ("a.ts", f"{H264} -c:a aac", "a.mp4", ["h264", "aac"]),
    ],
)
def test_each_kind_of_file_keeps_every_frame_and_its_sound(name, options, output, codecs):
    ffmpeg(f"{MOVING} {TONE} {options} {name}")
    (row,) = rows(name, *EXACT, "-o", "out/")
    large = f"out/{output}"
    video, audio = probe(large)
    assert [video["codec_name"], audio["codec_name"]] == codecs
    assert any("sound converted" in note for note in row["notes"]) == (
        "aac" in codecs and "aac" not in options
    )
    assert video["r_frame_rate"] == "30/1"
    assert np.diff(times(large)) == pytest.approx([1 / 30] * 29, abs=1.1e-3)
    assert abs(float(video["start_time"]) - float(audio["start_time"])) < 0.11
    assert times(large, "a")[-1] - times(large, "a")[0] == pytest.approx(1, abs=0.1)
    assert difference(shown(large)[:, ::2, ::2], shown(name)).mean() < 6


@pytest.mark.parametrize("codec", ["hevc", "av1", "vp9", "ffv1"])
def test_each_codec_joins_its_pieces(codec):
    ffmpeg(f"-f lavfi -i testsrc2=size=64x48:rate=50:duration=2.6 {H264} a.mp4")
    done = upscale("a.mp4", *EXACT, "--codec", codec, "-o", "b.mkv", "-q")
    assert (done.stderr, probe("b.mkv")[0]["codec_name"]) == ("", codec)
    assert difference(shown("b.mkv")[:, ::2, ::2], shown("a.mp4")).mean((1, 2, 3)).max() < 8


@pytest.mark.parametrize(
    ("size", "matrix", "levels", "tagged"),
    [
        ("640x360", "smpte170m", "tv", False),
        ("1280x64", "bt709", "tv", False),
        ("96x64", "bt709", "tv", True),
        ("96x64", "smpte170m", "pc", True),
        ("96x64", "bt2020nc", "tv", True),
    ],
)
def test_colours_are_kept_and_tagged(size, matrix, levels, tagged):
    save("bars.png", BARS[None])
    known_as = matrix.removesuffix("nc")
    making = (
        f"scale={size}:flags=neighbor+accurate_rnd:out_color_matrix={known_as}:out_range={levels}"
    )
    tags = f"-colorspace {matrix} -color_range {levels}" if tagged else "-colorspace unknown"
    ffmpeg(f"-i bars.png -vf {making} {H264} -crf 1 {tags} a.mp4")
    upscale("a.mp4", *EXACT, "-o", "b.mp4")
    (video,) = probe("b.mp4")
    assert (video["color_space"], video["color_range"]) == (matrix, levels)
    assert (video["color_primaries"], video["color_transfer"]) == ("bt709", "bt709")
    middles = shown("b.mp4")[0, 60, video["width"] // 8 :: video["width"] // 4]
    assert difference(middles, BARS).max() <= 3


def test_ten_bits_stay_ten_bits():
    ramp = "-f lavfi -i color=size=512x32:duration=0.1,format=yuv420p10le,geq=300+X/2:512:512"
    hdr = "-colorspace bt2020nc -color_primaries bt2020 -color_trc arib-std-b67"
    ffmpeg(f"{ramp} -c:v ffv1 {hdr} a.mkv")
    upscale("a.mkv", "-m", "scnet-t", "-s", 2, "-o", "b.mp4")
    (video,) = probe("b.mp4")
    assert (video["pix_fmt"], video["codec_tag_string"]) == ("yuv420p10le", "hvc1")
    assert (video["color_primaries"], video["color_transfer"]) == ("bt2020", "arib-std-b67")
    luma = np.frombuffer(ffmpeg("-i b.mp4 -f rawvideo -"), np.uint16)[20 * 1024 :][:1024]
    assert difference(luma, 300 + np.arange(1024) // 4).max() <= 3
    assert len(np.unique(luma)) > 200  # eight bits would give 64


def test_an_interlaced_anamorphic_clip_is_deinterlaced_and_keeps_its_shape():
    sliding = "color=black:size=96x64:rate=50:duration=0.8,geq=if(lt(X\\,8+2*N)\\,235\\,16):128:128"
    fields = "-vf tinterlace=interleave_top,setfield=tff,setsar=16/11 -flags +ilme+ildct"
    ffmpeg(f"-f lavfi -i {sliding} {fields} {H264} -crf 1 a.ts")
    assert "(deinterlaced)" in upscale("a.ts", *EXACT, "-o", "b.mp4").stdout

    def combing(frames):
        return np.abs(np.diff(frames[2:-2].astype(int), axis=1)).mean()

    assert combing(shown("b.mp4")[:, ::2]) < combing(shown("a.ts")) / 4
    assert (probe("b.mp4")[0]["sample_aspect_ratio"], len(times("b.mp4"))) == ("16:11", 20)
    upscale("a.ts", "-m", "nearest", "--width", 320, "-o", "c.mkv")
    assert (probe("c.mkv")[0]["width"], probe("c.mkv")[0]["sample_aspect_ratio"]) == (220, "16:11")


def test_an_odd_size_gains_a_pixel():
    ffmpeg("-f lavfi -i testsrc=size=33x21:duration=0.2 -c:v ffv1 a.mkv")
    assert rows("a.mkv", "-m", "nearest", "-s", 3, "-o", "b.mp4")[0]["output_size"] == [100, 64]
    assert difference(shown("b.mp4")[:, 1:63:3, 1:99:3], shown("a.mkv")).mean() < 10


@pytest.fixture
def film():
    Path("a.srt").write_text("1\n00:00:00,200 --> 00:00:00,700\nHello\n")
    chapter = "[CHAPTER]\nTIMEBASE=1/1000\nSTART={}\nEND={}\ntitle={}\n"
    chapters = chapter.format(0, 400, "One") + chapter.format(400, 1000, "Two")
    Path("tags.txt").write_text(f";FFMETADATA1\nlocation=+48.85+002.29/\n{chapters}")
    streams = "-map 0 -map 1 -map 2 -map_metadata 3 -metadata:s:a language=fra"
    font = "-attach a.srt -metadata:s:t mimetype=font/ttf"
    ffmpeg(f"{MOVING} {TONE} -i a.srt -i tags.txt {streams} {font} {H264} -c:s srt -c:a flac a.mkv")
    return "a.mkv"


def test_subtitles_chapters_and_fonts_are_copied_or_their_loss_is_told(film):
    assert not rows(film, *EXACT, "-o", "b.mkv")[0]["warnings"]
    assert [s["codec_type"] for s in probe("b.mkv")] == ["video", "audio", "subtitle", "attachment"]
    assert ffmpeg("-i b.mkv -f srt -") == ffmpeg("-i a.mkv -f srt -") != b""
    assert [(c["tags"]["title"], c["end_time"]) for c in probe("b.mkv", "chapters")] == [
        ("One", "0.400000"),
        ("Two", "1.000000"),
    ]
    assert b"+48.85" in Path("b.mkv").read_bytes()
    (row,) = rows(film, *EXACT, "-o", "b.webm")
    assert row["notes"] == ["flac sound converted to opus"]
    assert "cannot hold its subrip subtitles" in row["warnings"][0]


def test_strip_drops_the_place_but_not_the_language(film):
    upscale(film, *EXACT, "--strip", "-o", "b.mkv")
    assert b"+48.85" not in Path("b.mkv").read_bytes()
    assert probe("b.mkv", select="a")[0]["tags"]["language"] == "fra"


def test_start_and_duration_take_a_piece_with_its_sound():
    ffmpeg(f"-f lavfi -i testsrc2=s=48x32:r=10:d=20 -f lavfi -i sine=d=20 {H264} -g 70 a.mp4")
    upscale("a.mp4", *EXACT, "--start", "0:15", "--duration", 2, "-o", "b.mp4")
    assert times("b.mp4") == pytest.approx(np.arange(20) / 10)
    assert (times("b.mp4", "a")[0], times("b.mp4", "a")[-1]) == pytest.approx((0, 2), abs=0.03)
    gaps = [
        difference(shown("b.mp4")[0, ::2, ::2], frame).mean() for frame in shown("a.mp4")[148:153]
    ]
    assert np.argmin(gaps) == 2
    assert "only 20.0 s long" in error("a.mp4", "--start", 30)


@pytest.mark.parametrize("out", [(), ("--out", "large/")])
def test_a_trial_piece_never_replaces_the_whole_video(out):
    ffmpeg(f"{MOVING} {H264} a.mp4")
    (whole,) = rows("a.mp4", *EXACT, *out)
    (piece,) = rows("a.mp4", *EXACT, *out, "--start", 0.4, "--duration", 0.2, "--resume")
    assert Path(piece["output"]).name.startswith("a_from0.4s_for0.2s")
    assert (len(times(whole["output"])), len(times(piece["output"]))) == (30, 6)


def test_python_takes_times_as_the_command_does():
    ffmpeg(f"{MOVING} {H264} a.mp4")
    upscaler = Upscaler("nearest", 2)
    assert len(times(upscaler.enlarge_file("a.mp4", start="0:00.5")["output"])) == 15
    with pytest.raises(UpscaleError, match="not a time"):
        upscaler.enlarge_file("a.mp4", duration="soon")


def test_a_kind_that_is_only_read_names_those_that_are_written():
    ffmpeg(f"{MOVING} {H264} a.mp4")
    assert "mp4, mov, mkv, webm" in error("a.mp4", "-o", "b.avi", status=2)


def test_a_lower_quality_is_a_smaller_file():
    ffmpeg(f"{MOVING} {H264} a.mp4")
    upscale("a.mp4", *EXACT, "-o", "high.mp4")
    Upscaler("nearest", 2).enlarge_file("a.mp4", "low.mp4", quality=40)
    assert os.path.getsize("low.mp4") < os.path.getsize("high.mp4") / 2


@pytest.mark.parametrize("noise", [2, 6])
def test_the_default_flickers_less_than_bicubic_on_a_still_noisy_scene(noise):
    grain = np.random.default_rng(0).normal(0, noise, (10, 64, 64, 3))
    for number, frame in enumerate(SAMPLE[32:96, 80:144] + grain):
        save(f"{number}.png", frame.round().clip(0, 255).astype(np.uint8))
    ffmpeg(f"-i %d.png {H264} -crf 0 a.mp4")
    upscale("a.mp4", "-s", 2, "-o", "ours.mp4")
    upscale("a.mp4", "-s", 2, "-o", "plain.mp4", "-m", "bicubic")
    ours, plain = shown("ours.mp4"), shown("plain.mp4")
    assert difference(ours[1:], ours[:-1]).mean() < difference(plain[1:], plain[:-1]).mean()


@pytest.mark.parametrize(("kind", "level"), [(np.uint8, 1), (np.uint16, 257)])
def test_steadying_leaves_motion_and_moves_no_pixel_far(kind, level):
    pixels, before = (np.mgrid[:256, :256] * level).astype(kind)
    moved = difference(steadied(pixels, before), pixels)
    assert moved.max() == 3 * level
    assert not moved[difference(pixels, before) >= 20 * level].any()


def test_a_killed_run_resumes_to_the_same_video():
    ffmpeg(f"-f lavfi -i testsrc2=size=48x32:rate=100:duration=5 {TONE} {H264} a.mp4")
    job = ["a.mp4", "-s", "2", "--threads", "1"]
    process = subprocess.Popen([COMMAND, *job, "-q", "-o", "out/b.mp4"])
    while not list(Path("out").glob(".*/*/0.nut")):
        assert process.poll() is None
        time.sleep(0.002)
    process.kill()
    process.wait()
    assert not Path("out/b.mp4").exists()
    assert "resumed after" in upscale(*job, "-o", "out/b.mp4", "--resume").stdout
    upscale(*job, "-o", "whole/b.mp4")
    assert files_in("out") == files_in("whole")
    assert times("out/b.mp4") == pytest.approx(times("a.mp4"))
    assert rows(*job, "-o", "out/b.mp4", "--resume")[0]["status"] == "skipped"


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "faststart.mp4"])
@pytest.mark.parametrize("harm", ["cut", "hole"])
def test_a_damaged_video_is_an_error_and_leaves_nothing(name, harm):
    first = "-movflags +faststart" if name.startswith("faststart") else ""
    ffmpeg(f"-f lavfi -i testsrc2=size=96x64:rate=30:duration=3 {H264} {first} {name}")
    data = Path(name).read_bytes()
    middle = len(data) // 2
    rest = b"" if harm == "cut" else bytes(2000) + data[middle + 2000 :]
    Path(name).write_bytes(data[:middle] + rest)
    assert "damaged" in error(name, *EXACT)
    assert os.listdir() == [name]


@pytest.mark.parametrize("name", ["a.webm", "a.avi"])
def test_frames_that_a_demuxer_skips_are_missed(name):
    codec = "libvpx" if name == "a.webm" else "mjpeg"
    ffmpeg(f"-f lavfi -i testsrc2=size=96x64:rate=30:duration=3 -c:v {codec} -g 1 {name}")
    data = bytearray(Path(name).read_bytes())
    start = int(probe(name, "packets")[40]["pos"]) - 8
    data[start : start + 6000] = bytes(6000)
    Path(name).write_bytes(data)
    assert "some of its data is missing" in error(name, *EXACT)


def test_a_repeated_time_does_not_move_the_later_frames():
    crowded = "settb=1/1000,setpts=(N-gt(N\\,3))*10"
    ffmpeg(f"{MOVING} -vf {crowded} -vsync passthrough -enc_time_base 1/1000 -c:v ffv1 a.mkv")
    upscale("a.mkv", *EXACT, "-o", "b.mkv")
    assert times("b.mkv") == pytest.approx(times("a.mkv"), abs=0.0011)


def test_sound_in_packets_shorter_than_the_clocks_tick_does_not_drift():
    ffmpeg(f"{MOVING} {TONE} {H264} -ar 48000 -c:a truehd -strict -2 a.mkv")
    upscale("a.mkv", *EXACT, "-o", "b.mkv")
    assert times("b.mkv", "a") == pytest.approx(times("a.mkv", "a"), abs=0.0011)


def test_a_broadcast_that_was_joined_changes_its_sound_and_stops_anywhere():
    ffmpeg(f"{MOVING} {TONE} {H264} -ac 2 -c:a mp2 1.ts")
    ffmpeg(f"{MOVING} {TONE} {H264} -ac 1 -c:a mp2 -output_ts_offset 1.1 2.ts")
    Path("a.ts").write_bytes(Path("1.ts").read_bytes()[50:] + Path("2.ts").read_bytes()[:-3000])
    upscale("a.ts", *EXACT, "-o", "b.mp4")
    assert 50 < len(times("b.mp4")) <= 60
    assert times("b.mp4", "a")[-1] > 1.5


@pytest.mark.parametrize("output", ["b.mp4", "b.mkv"])
def test_a_trimmed_mp4_keeps_only_the_sound_that_it_plays(output):
    ffmpeg(f"-f lavfi -i testsrc2=s=48x32:d=2 -f lavfi -i sine=d=2 {H264} whole.mp4")
    ffmpeg("-ss 1.3 -i whole.mp4 -c copy a.mp4")
    upscale("a.mp4", *EXACT, "-o", output)
    with av.open(output) as result:
        seconds = sum(frame.samples / frame.rate for frame in result.decode(audio=0))
        assert (seconds, result.duration / 1e6) == pytest.approx((0.7, 0.7), abs=0.1)


def test_a_piece_is_counted_from_the_files_own_start():
    ffmpeg(f"{MOVING} {H264} -output_ts_offset 100 a.mkv")
    upscale("a.mkv", *EXACT, "--start", 0.5, "--duration", 0.2, "-o", "b.mkv")
    assert times("b.mkv") == pytest.approx(np.arange(6) / 30, abs=0.002)


def test_a_flat_picture_is_no_transport_stream():
    assert rows(save("a.bmp", np.full((32, 32, 3), ord("G"), np.uint8)), *EXACT)[0]["error"] is None


def test_a_write_that_falls_short_keeps_the_old_result():
    ffmpeg(f"{MOVING} {TONE} {H264} a.mp4")
    upscale("a.mp4", *EXACT, "-o", "b.mp4")
    good = Path("b.mp4").read_bytes()
    for limit in (len(good) - 10, len(good) // 3):

        def limited(limit=limit):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

        assert "too large" in error(
            "a.mp4", *EXACT, "-o", "b.mp4", "--overwrite", preexec_fn=limited
        )
        assert Path("b.mp4").read_bytes() == good


def test_a_folders_videos_are_done_only_when_asked():
    save("dir/a.png", SAMPLE[:16, :16])
    ffmpeg(f"{MOVING} {H264} file:dir/b:c.mp4")
    assert "1 video (use --videos)" in upscale("dir", *EXACT).stderr
    upscale("dir", *EXACT, "--videos", "--resume")
    assert files_in("dir_x2").keys() == {"a.png", "b:c.mp4"}


def test_what_cannot_work_is_one_line(photo):
    ffmpeg(f"{MOVING} {H264} a.mp4")
    ffmpeg(f"{TONE} sound.mp4")
    assert "it is a video" in error("a.mp4", "-o", "b.gif")
    assert "it is a picture" in error(photo, "-o", "b.mp4")
    assert "WebM cannot hold h264" in error("a.mp4", "-o", "b.webm", "--codec", "h264")
    assert "holds no video" in error("sound.mp4")
    without = "import sys; sys.modules['av'] = None; from upscale.__main__ import main; main()"
    done = subprocess.run([sys.executable, "-c", without, "a.mp4"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "video extra" in done.stderr) == (1, 1, True)
