"""Recognition of tracks by a neural network, which a plugin provides."""
