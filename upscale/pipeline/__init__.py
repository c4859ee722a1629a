"""From pixels to larger pixels: sizes, alpha, tiles and the self-ensemble."""
