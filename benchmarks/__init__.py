"""`make bench`: speed, memory and sizes, each beside its baseline."""
