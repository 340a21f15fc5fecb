"""The patch for tensorflow-datasets."""
