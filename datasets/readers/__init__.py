"""The readers of users' files. `files.read_table` selects one by the file's suffix."""
