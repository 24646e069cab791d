"""Archives: which code goes where, how it is packed, and how the loader finds it."""
