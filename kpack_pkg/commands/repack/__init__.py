"""Split finished .deb and .rpm files."""
