"""Will it work here? For each GPU, look at the binaries and loose files of some trees."""
