"""build-lock: building, downloading and extracting."""
