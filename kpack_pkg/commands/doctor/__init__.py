"""Say whether each GPU of this machine will find its code, and how to mend it if not."""
