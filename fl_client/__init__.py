"""The client: all that runs at a site."""
