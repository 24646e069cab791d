"""The steps that run inside a package build."""
