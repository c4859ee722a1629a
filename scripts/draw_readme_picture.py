"""Draw docs/before-after.png: three samples by bicubic, and below them by the default model."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from upscale import Upscaler

ROOT = Path(__file__).parents[1]
SAMPLES = ("damaged-photo.jpg", "screenshot.png", "drawing.jpg")
SIDE, GAP, LABEL = 440, 8, 28

sheet = Image.new("RGB", (len(SAMPLES) * (SIDE + GAP) + GAP, 2 * (SIDE + LABEL) + GAP), "white")
for row, upscaler in enumerate([Upscaler("bicubic"), Upscaler()]):
    for column, name in enumerate(SAMPLES):
        left, top = GAP + column * (SIDE + GAP), LABEL + row * (SIDE + LABEL)
        sheet.paste(upscaler(Image.open(ROOT / "samples" / name)), (left, top))
        label = f"{name}, {upscaler.model.name} x4"
        ImageDraw.Draw(sheet).text(
            (left, top - 4), label, "black", ImageFont.load_default(16), "ld"
        )
sheet.save(ROOT / "docs/before-after.png", optimize=True)
