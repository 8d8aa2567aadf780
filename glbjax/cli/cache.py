"""Keeps compiled code on disk, so that the next command need not compile it again."""

import os

import platformdirs

SIZE = 500_000_000
"""Past this many bytes, the code that was used longest ago is removed."""


def enable() -> None:
    """Turns the cache on in the user's cache folder, unless JAX's own settings name another or turn it off."""
    import filelock
    import jax

    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] is not None or not settings["jax_enable_compilation_cache"]:
        return
    folder = platformdirs.user_cache_path("glbjax")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # JAX writes an entry and then its time. One that was cut short in between would make every later write fail.
        with filelock.FileLock(folder / ".lockfile", timeout=5):
            for entry in folder.glob("*-cache"):
                stamp = entry.with_name(entry.name.removesuffix("cache") + "atime")
                if not (stamp.exists() and stamp.stat().st_size):
                    entry.unlink()
    except (OSError, NotImplementedError):  # JAX would need the same folder and the same lock
        return
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", SIZE)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
