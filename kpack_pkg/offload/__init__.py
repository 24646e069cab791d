"""The engine: survey, plan, write, verify, commit."""
