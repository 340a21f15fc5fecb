"""The `hfpatch` command: one file for each subcommand."""
