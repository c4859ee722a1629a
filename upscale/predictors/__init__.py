"""The seam between pictures and networks.

A file here that has `open_file(path, scale)` adds a kind of model. It returns a `Variant`, or None
for a file that is not of its kind, and imports slow libraries only then.
"""
