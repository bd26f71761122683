"""Export of events as snapshots, previews and video clips."""
