"""Remove other GPUs' code from installed files, leaving ordinary binaries."""
