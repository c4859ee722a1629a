"""The papers' scoring protocol."""
