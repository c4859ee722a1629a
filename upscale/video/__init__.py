"""Video files, through PyAV: frames in, frames out, and the other streams."""
