"""`hfpatch verify --cluster`: the ranks meet in `group`, run `checks`, and rank 0 prints the `report`."""
