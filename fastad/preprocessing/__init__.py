"""Region of interest, image pyramids and frame-rate resampling."""
