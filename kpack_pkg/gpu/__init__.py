"""Processors and their names, which code each takes, and which of them this machine has."""
