"""Gates by version, applies and undoes patches, and reads the settings."""
