"""Recognition of the tracks of live cameras, which never delays their other alerts."""
