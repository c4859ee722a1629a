"""A video file's job: what it will take, and doing it in pieces that outlast a kill."""

import contextlib
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path

from upscale.engines.base import Advance, scaled
from upscale.images.bands import joined
from upscale.images.description import Page
from upscale.images.pixels import Size
from upscale.images.read import check_size
from upscale.jobs.footprint import spare_memory_for_video
from upscale.jobs.job import Estimate, Job
from upscale.jobs.request import Request
from upscale.pipeline.enlarger import Enlarger
from upscale.pipeline.frames import enlarged_frames
from upscale.pipeline.sizing import Goal, chain_to
from upscale.system.arithmetic import ceil_div, rounded_up
from upscale.system.errors import UpscaleError
from upscale.system.files import atomic_path, remove_abandoned
from upscale.system.threads import read_ahead
from upscale.video.clip import Clip, counted_frames, describe
from upscale.video.codecs import CODECS
from upscale.video.containers import MKV, MP4, Container, own_container
from upscale.video.decoding import Decoder, Frame
from upscale.video.encoding import Encoding, encode_piece, frames_in
from upscale.video.joining import join
from upscale.video.steadying import steadied
from upscale.video.streams import fates_of

PIECES_VERSION = 1
PIECE_FRAMES = 120  # each starts with a key frame, and a kill costs at most one
RESUMED = "resumed after"


@dataclass(frozen=True)
class Pieces:
    folder: Path
    frames: int  # as the file's packets count them; a few may not decode
    encoding: Encoding

    def path(self, number: int) -> Path:
        return self.folder / f"{number}.nut"

    def is_full(self, number: int) -> bool:
        """The last one seldom is, and is then made again."""
        return frames_in(self.path(number)) == PIECE_FRAMES

    def missing(self) -> list[int]:
        return [number for number in range(self.frames // PIECE_FRAMES) if not self.is_full(number)]

    def share_done(self) -> float:
        return min(len(list(self.folder.glob("*.nut"))) * PIECE_FRAMES / self.frames, 1)


def estimate(source: Path, request: Request) -> Estimate:
    clip = describe(source, request.video)
    check_size(clip.size, request.megapixels)
    kind, goal, model = _container(clip, request), _goal(clip, request.goal), request.settings.model
    encoding, networks = _encoding(clip, request, kind), chain_to(goal, model, clip.size)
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
    pieces = pieces_of(job, request, source_hash)
    try:
        first = next(number for number in count() if not pieces.is_full(number))
        advance(min(first * PIECE_FRAMES / pieces.frames, 1))
        decoder = make_pieces(job, request, enlarger, pieces, range(first, sys.maxsize), advance)
        if not decoder.count:
            raise UpscaleError("it has no frame in that time")
    finally:
        with contextlib.suppress(OSError):  # unless it holds work worth resuming
            pieces.folder.rmdir()
            pieces.folder.parent.rmdir()
    paths = [pieces.path(number) for number in range(ceil_div(decoder.count, PIECE_FRAMES))]
    kind = _container(pieces.encoding.clip, request)
    join(path, paths, decoder.last_duration, pieces.encoding, kind, request.strip)
    notes = {
        f"{RESUMED} {first * PIECE_FRAMES:,} frames": first,
        "it stops in the middle of a frame, which is left out": decoder.lost_tail,
        "deinterlaced": decoder.deinterlaced,
    }
    return [note for note, holds in notes.items() if holds]


def pieces_of(job: Job, request: Request, source_hash: str) -> Pieces:
    """Their folder is named by all that decides them, so that no others are taken for them."""
    clip = describe(job.source, request.video)
    frames, encoding = counted_frames(clip), _encoding(clip, request, _container(clip, request))
    recipe = json.dumps([source_hash, request.recorded(video=True), encoding.codec], sort_keys=True)
    key = hashlib.sha256(recipe.encode()).hexdigest()[:16]
    folder = _pieces_root(job) / f"v{PIECES_VERSION}-{key}"
    if job.replace and not job.resume:
        remove_pieces(job)
    folder.mkdir(parents=True, exist_ok=True)
    remove_abandoned(folder)
    return Pieces(folder, frames, encoding)


def make_pieces(
    job: Job,
    request: Request,
    enlarger: Enlarger,
    pieces: Pieces,
    numbers: Sequence[int],
    advance: Advance,
) -> Decoder:
    """Those of `numbers`, which rise, as far as the video goes."""
    encoding, decoder = pieces.encoding, Decoder(pieces.encoding.clip)
    goal, report = _goal(encoding.clip, request.goal), scaled(advance, 1 / pieces.frames)
    height, spare = goal.size_for(encoding.clip.size)[1], job.estimate.spare_memory
    wanted = decoder.frames(lambda frame: frame // PIECE_FRAMES in numbers)
    with contextlib.closing(read_ahead(wanted)) as small:
        # No further than the last piece, or decoding would run on to the end of the video.
        taken: Iterable[Frame] = islice(small, min(len(numbers) * PIECE_FRAMES, sys.maxsize))
        model = request.settings.model
        if model.has_detail and not goal.passes(encoding.clip.size, model):
            taken = _steadied_by_piece(taken)
        large = enlarged_frames(enlarger, taken, encoding.clip.size, goal, report, spare)
        frames = (Frame(joined(bands, height), timing) for bands, timing in large)
        for number, first in zip(numbers, frames, strict=False):
            with atomic_path(pieces.path(number)) as path:
                encode_piece(path, chain([first], islice(frames, PIECE_FRAMES - 1)), encoding)
    return decoder


def remove_pieces(job: Job) -> None:
    shutil.rmtree(_pieces_root(job), ignore_errors=True)


def _steadied_by_piece(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Each piece starts afresh, so it is the same whoever makes it, and in whichever run."""
    for number, (pixels, timing) in enumerate(frames):
        if number % PIECE_FRAMES == 0:
            steady = pixels
        steady = steadied(pixels, steady)
        yield Frame(steady, timing)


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


def _encoding(clip: Clip, request: Request, kind: Container) -> Encoding:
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
    return Encoding(clip, name, request.quality, size)


def _pieces_root(job: Job) -> Path:
    key = hashlib.sha256(os.fsencode(job.output.name)).hexdigest()[:16]
    return job.output.with_name(f".upscale-pieces-{key}")
