"""The benchmark of locks, caches, references, cleanup and the other paths that the side-by-side one leaves out."""
