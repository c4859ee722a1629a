"""The video encoders, and their settings.

None reorders frames, so that pieces which were encoded apart join at any frame times.
"""

from dataclasses import dataclass, field

DEFAULT_QUALITY = 90


@dataclass(frozen=True)
class Codec:
    encoder: str
    options: dict[str, str] = field(default_factory=dict)
    rate_factors: tuple[float, float] | None = None  # at quality 100, and at 0
    most_side: int = 16384
    lossless: bool = False

    def options_for(self, quality: int | None) -> dict[str, str]:
        if not self.rate_factors:
            return dict(self.options)
        best, worst = self.rate_factors
        factor = worst + (best - worst) * (quality or DEFAULT_QUALITY) / 100
        return self.options | {"crf": str(round(factor))}


CODECS = {
    "h264": Codec(
        "libx264",
        {"preset": "veryfast", "x264-params": "bframes=0:stitchable=1:cpu-independent=1"},
        (10, 51),
    ),
    "hevc": Codec(
        "libx265",
        {"preset": "veryfast", "x265-params": "bframes=0:log-level=none:info=0"},
        (10, 51),
    ),
    "vp9": Codec("libvpx-vp9", {"b": "0", "cpu-used": "5", "row-mt": "1"}, (10, 63)),
    "av1": Codec("libsvtav1", {"preset": "9"}, (10, 63), most_side=8704),
    "ffv1": Codec("ffv1", {"level": "3"}, most_side=65535, lossless=True),
}
