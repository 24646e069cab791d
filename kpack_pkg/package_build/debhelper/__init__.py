"""What dh_kpack and `kpack-pkg control` do."""
