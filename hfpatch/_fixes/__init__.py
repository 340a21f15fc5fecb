"""Small fixes, each a file with one row in `_table`, in a folder for each part of `datasets`."""
