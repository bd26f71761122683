"""The object level of the method `cues`: foreground blobs, their tracks, and cues on the tracks."""
