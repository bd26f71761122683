"""Searches of an index. They load NumPy only for masks, snapshots and embeddings."""
