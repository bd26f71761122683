"""Content IDs, which identify a recording regardless of its name, directory or timestamps."""

import hashlib
import os
from collections.abc import Sequence

# Inputs above MAX_HASHED_BYTES are sampled, so that the cost is bounded. Content IDs are stored in
# results and verdict files: a change to these values or to the hash needs a migration.
MAX_HASHED_BYTES = 2**24
HASH_BLOCK_BYTES = 2**16


def compute_content_id(paths: Sequence[str], stream_index: int = 0) -> str:
    """Return 16 hexadecimal digits from the sizes and evenly spaced blocks of the files.

    Args:
        paths: The files of one recording, in order.
        stream_index: The index of the recording among their video streams.

    Raises:
        OSError: A file cannot be read.
    """
    digest = hashlib.sha256(stream_index.to_bytes(4) if stream_index else b"")
    max_block_count = max(1, MAX_HASHED_BYTES // HASH_BLOCK_BYTES // len(paths))
    for path in paths:
        with open(path, "rb") as file:
            size_bytes = os.fstat(file.fileno()).st_size
            digest.update(size_bytes.to_bytes(8))
            for offset in range(
                0, size_bytes, max(HASH_BLOCK_BYTES, -(-size_bytes // max_block_count))
            ):
                file.seek(offset)
                digest.update(file.read(HASH_BLOCK_BYTES))
    return digest.hexdigest()[:16]
