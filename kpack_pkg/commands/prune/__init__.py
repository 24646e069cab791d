"""Remove other GPUs' code from finished files, leaving ordinary binaries."""
