"""Evaluation of anomaly scores against ground truth."""
