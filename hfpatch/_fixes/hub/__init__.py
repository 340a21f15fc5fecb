"""Finding a dataset: on the Hub, in the cache of a node that has no network, or in a folder."""
