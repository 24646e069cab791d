"""Check that a set of finished packages gives every GPU its code."""
