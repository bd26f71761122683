"""Video files, image sequences and arrays, read as timestamped pyramids."""
