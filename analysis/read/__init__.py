"""Stage 1: run folders and result files, read into tables. One module for each format."""
