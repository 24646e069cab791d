"""The work of each verb that has no folder above. No command imports another."""
