"""One folder for each library. `catalog.py` lists the patches, and each is the file of its name."""
