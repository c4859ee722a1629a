"""A file for each picture format. It sets `FORMAT`, and imports slow libraries only on use."""

RAW_ADVICE = "a camera RAW file; develop it first, for example with darktable, and export a TIFF"
