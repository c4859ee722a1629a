"""A video file's job: what it will take, and doing it in pieces that outlast a kill."""

import contextlib
import hashlib
import json
import os
import shutil
from itertools import chain, islice
from pathlib import Path

from upscale.engines.base import Advance, scaled
from upscale.images.description import Page
from upscale.images.pixels import Size
from upscale.images.read import check_size
from upscale.jobs.footprint import spare_memory_for_video
from upscale.jobs.job import Estimate, Job
from upscale.jobs.request import Request
from upscale.pipeline.enlarger import Enlarger, History
from upscale.pipeline.sizing import Goal, chain_to
from upscale.system.arithmetic import rounded_up
from upscale.system.errors import UpscaleError
from upscale.system.files import atomic_path, remove_abandoned
from upscale.system.threads import read_ahead
from upscale.video.clip import Clip, counted_frames, describe
from upscale.video.codecs import CODECS
from upscale.video.containers import MKV, MP4, Container, own_container
from upscale.video.decoding import Decoder, Frame
from upscale.video.encoding import Encoding, encode_piece, frames_in
from upscale.video.joining import join
from upscale.video.streams import fates_of

PIECES_VERSION = 1
PIECE_FRAMES = 120  # each starts with a key frame, and a kill costs at most one


def estimate(source: Path, request: Request) -> Estimate:
    clip = describe(source, request.video)
    check_size(clip.size, request.megapixels)
    kind, goal, model = _container(clip, request), _goal(clip, request.goal), request.settings.model
    encoding, networks = _encoding(clip, request, kind, 1), chain_to(goal, model, clip.size)
    fates, dtype = fates_of(clip, kind, request.strip), "uint16" if clip.colours.deep else "uint8"
    page, new = Page(clip.size, 3, dtype), Page(encoding.size, 3, dtype)
    notes = [*fates.notes]
    if not (own_container(source) or request.format):
        notes.insert(0, f"saved as {kind.name}")
    if goal.passes(clip.size, model):
        notes.insert(0, "already large enough")
    return Estimate(
        clip.size,
        encoding.size,
        kind.extensions,
        clip.frames * new.pixels,
        clip.frames * page.pixels * networks.macs,
        spare_memory_for_video(page, new, networks, model),
        clip.frames,
        tuple(notes),
        (*fates.warnings, *(f"its {what} is left out" for what in clip.not_kept)),
    )


def convert(
    job: Job, request: Request, enlarger: Enlarger, source_hash: str, path: Path, advance: Advance
) -> list[str]:
    """Write the result to `path`, and return notes for the result line."""
    clip = describe(job.source, request.video)
    kind, goal, total = _container(clip, request), _goal(clip, request.goal), counted_frames(clip)
    encoding = _encoding(clip, request, kind, enlarger.compute.threads or 1)
    folder = _pieces_folder(job, [source_hash, request.recorded(video=True), encoding.codec])
    pieces = _finished_pieces(folder)
    decoder, done = Decoder(clip), len(pieces) * PIECE_FRAMES
    notes = [f"resumed after {done:,} frames"] if done else []
    advance(min(done / total, 1))
    history: History = {}

    def enlarged(frame: Frame) -> Frame:
        report, spare = scaled(advance, 1 / total), job.estimate.spare_memory
        return frame._replace(pixels=enlarger.whole(frame.pixels, goal, report, spare, history))

    try:
        with contextlib.closing(read_ahead(decoder.frames(skipped=done))) as frames:
            for first in frames:
                pieces.append(folder / f"{len(pieces)}.nut")
                with atomic_path(pieces[-1]) as piece:
                    own = chain([first], islice(frames, PIECE_FRAMES - 1))
                    encode_piece(piece, map(enlarged, own), encoding)
        if not pieces:
            raise UpscaleError("it has no frame in that time")
    finally:
        with contextlib.suppress(OSError):  # unless it holds work worth resuming
            folder.rmdir()
            folder.parent.rmdir()
    join(path, pieces, decoder.last_duration, encoding, kind, request.strip)
    if decoder.lost_tail:
        notes.append("it stops in the middle of a frame, which is left out")
    return [*notes, "deinterlaced"] if decoder.deinterlaced else notes


def remove_pieces(job: Job) -> None:
    shutil.rmtree(_pieces_root(job), ignore_errors=True)


def _container(clip: Clip, request: Request) -> Container:
    if isinstance(request.format, Container):
        return request.format
    if own := own_container(clip.path):
        return own
    return MP4 if request.video.codec in (None, *MP4.video) else MKV


def _goal(clip: Clip, asked: Goal) -> Goal:
    """A width is that on a screen. Pixels keep their shape, so they may be fewer."""
    if not asked.width or clip.pixel_aspect == 1:
        return asked
    return Goal(None, round(asked.width / clip.pixel_aspect), asked.height)


def _encoding(clip: Clip, request: Request, kind: Container, threads: int) -> Encoding:
    # Few players open H.264 of ten bits.
    usual = "hevc" if clip.colours.deep and "hevc" in kind.video else kind.video[0]
    name = request.video.codec or usual
    if name not in kind.video:
        raise UpscaleError(f"{kind.name} cannot hold {name}; use --format mkv, or another --codec")
    size: Size = _goal(clip, request.goal).size_for(clip.size)
    if not CODECS[name].lossless:  # two pixels share their colour, so an odd edge is repeated
        size = rounded_up(size[0], 2), rounded_up(size[1], 2)
    if max(size) > (most := CODECS[name].most_side):
        raise UpscaleError(
            f"{size[0]}×{size[1]} is over {name}'s limit of {most} a side; use a smaller size"
        )
    return Encoding(clip, name, request.quality, size, threads)


def _pieces_root(job: Job) -> Path:
    key = hashlib.sha256(os.fsencode(job.output.name)).hexdigest()[:16]
    return job.output.with_name(f".upscale-pieces-{key}")


def _pieces_folder(job: Job, recipe: object) -> Path:
    """Named by all that decides the pieces, so that no others are ever taken for them."""
    key = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:16]
    folder = _pieces_root(job) / f"v{PIECES_VERSION}-{key}"
    if job.replace and not job.resume:
        remove_pieces(job)
    folder.mkdir(parents=True, exist_ok=True)
    remove_abandoned(folder)
    return folder


def _finished_pieces(folder: Path) -> list[Path]:
    """Only full ones count, so the last is made again."""
    pieces: list[Path] = []
    while frames_in(piece := folder / f"{len(pieces)}.nut") == PIECE_FRAMES:
        pieces.append(piece)
    return pieces
