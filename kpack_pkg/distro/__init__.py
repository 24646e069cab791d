"""Front ends that turn an offload into distribution packages."""
