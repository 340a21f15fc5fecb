"""The loaders, which turn files into a build. `rebuilds.py` keeps a wrong build from being used."""
