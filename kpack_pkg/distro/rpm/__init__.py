"""The RPM front end, behind the macros."""
