"""The parts of the check of a set of packages. distro/finished.py puts them together."""
