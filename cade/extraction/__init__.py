"""Feature extraction: video discovery, snippet sampling and the feature directory."""
