"""Files: windows on them, listings, metadata, and changes that can be undone."""
