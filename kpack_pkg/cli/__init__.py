"""The command line: one module per verb, and the only code that prints."""
