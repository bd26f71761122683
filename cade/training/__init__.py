"""The training loop, evaluation metrics and run storage."""
