"""Reading, laying out, writing and checking host ELF files."""
