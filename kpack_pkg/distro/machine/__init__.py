"""What is installed on a user's machine, and how apt or dnf changes that."""
