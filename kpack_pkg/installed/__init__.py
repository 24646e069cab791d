"""Ask apt and dnf what this machine has and can get."""
