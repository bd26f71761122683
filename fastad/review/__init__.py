"""Review of results: the HTML report, clip planning and verdict matching."""
