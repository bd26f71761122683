"""Objects that stop, are left or are removed, found against a long-term background."""
