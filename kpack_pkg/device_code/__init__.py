"""A host's device code: its archives, its loose files, and how a loader finds them."""
