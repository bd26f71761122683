"""Feature extractors: pretrained and exported networks."""
