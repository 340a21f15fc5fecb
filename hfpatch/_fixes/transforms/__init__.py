"""The transforms of a `Dataset`, its saves and its uploads."""
