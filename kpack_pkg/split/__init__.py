"""Split a tree: survey, plan, write, verify, commit."""
