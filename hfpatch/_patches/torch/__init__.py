"""The patches for torch's `DataLoader`."""
