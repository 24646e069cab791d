"""Read and write .deb files and control files."""
