"""Read and write .rpm files and file lists."""
