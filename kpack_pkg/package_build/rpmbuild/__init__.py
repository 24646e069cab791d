"""What the RPM macros do."""
