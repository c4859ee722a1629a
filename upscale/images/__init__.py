"""Picture files in and out, with their metadata."""
