"""Continual learning strategies, which train on a sequence of domains.

To add one, subclass `ContinualStrategy` or `FineTuning` in a new module, and list it in `registry`.
"""
