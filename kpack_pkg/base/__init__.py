"""Small foundations that know nothing of GPUs or packages."""
