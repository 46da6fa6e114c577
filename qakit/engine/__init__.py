"""How calls run: the event loop, the cache, retries, progress, saved parts and Dask."""
