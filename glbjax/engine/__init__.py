"""Plans blocks of seeds, compiles them, and plays them on threads, GPUs or Dask."""
