"""The fused CPU engine. It needs no torch; docs/architecture.md explains how it works."""
