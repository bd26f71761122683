"""Quick scans, which decode a group of pictures (GOP) only if its keyframe and the next differ."""
