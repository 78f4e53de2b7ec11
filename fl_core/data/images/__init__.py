"""Photos as sites keep them: finding, decoding and caching."""
