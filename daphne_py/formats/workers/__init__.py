"""Reading and writing on Dask workers."""
