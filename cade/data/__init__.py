"""Dataset loading, domain splitting and bag sampling."""
