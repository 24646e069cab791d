"""Outside formats: bytes in, values out."""
