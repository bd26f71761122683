"""The search for the lasting changes of a region, in the change log of an index."""
