"""The files that transforms, saves and builds write. `map_owner.py` is the place to start reading.

cache-lock: processes that ask for the same cached transform compute it once, together. Stock checks whether
the cache file exists, writes a temporary file and moves it into place, with no lock. Every rank does the work
and replaces the others' file, and a file that was cut short is taken for whole. Those three steps go through
a `CacheFile` here, which leases the file.
"""
