"""One module or folder for each job that the commands do."""
