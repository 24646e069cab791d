"""The Debian front end, behind dh_kpack and `kpack-pkg control`."""
