"""What a HIP binary is made of, and the edits that offload it."""
