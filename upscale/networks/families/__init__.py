"""A file for each network. It sets `FAMILY`, and `PRESETS` for its published sizes."""
