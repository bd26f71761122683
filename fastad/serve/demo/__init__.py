"""The camera that `fastad serve` shows when it has no config and no index."""
