"""The front end for finished packages."""
