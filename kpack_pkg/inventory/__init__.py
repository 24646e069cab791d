"""What `kpack-pkg scan` reports."""
