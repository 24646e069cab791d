"""Read and write finished packages."""
