"""The packages that a host is split into, and the relations between them."""
