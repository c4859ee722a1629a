"""Figures that the networks' authors published, for their own weights."""

from typing import NamedTuple


class Published(NamedTuple):
    psnr: float
    ssim: float | None = None


# Published figures apply only to a whole set.
PICTURES = {"Set5": 5, "Set14": 14, "B100": 100, "Urban100": 100, "Manga109": 109}
_SCFFN = {
    2: ((38.01, 0.9604), (33.52, 0.9169), (32.12, 0.8990), (31.93, 0.9261), (38.51, 0.9768)),
    3: ((34.29, 0.9263), (30.27, 0.8409), (29.04, 0.8034), (27.98, 0.8481), (33.30, 0.9427)),
    4: ((32.18, 0.8950), (28.56, 0.7809), (27.54, 0.7352), (26.01, 0.7832), (30.36, 0.9070)),
}

# By model, scale and data set. SCNet's are the few that its authors' issue tracker confirms.
PUBLISHED = {
    ("scnet-t", 2, "Set5"): Published(37.85),
    ("scnet-b", 2, "Set5"): Published(38.01),
    ("scnet-b", 2, "Set14"): Published(33.64),
    ("scnet-b", 2, "B100"): Published(32.22),
    ("bicubic", 2, "Set5"): Published(33.66),
    ("bicubic", 3, "Set5"): Published(30.39),
    ("bicubic", 4, "Set5"): Published(28.42),
    ("bicubic", 2, "B100"): Published(29.56),
    ("bicubic", 3, "B100"): Published(27.21),
    ("bicubic", 4, "B100"): Published(25.96),
} | {
    ("scffn", scale, name): Published(*figures)
    for scale, row in _SCFFN.items()
    for name, figures in zip(PICTURES, row, strict=True)
}
