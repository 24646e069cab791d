"""Reading, editing and checking ELF files. Nothing here knows about HIP."""
