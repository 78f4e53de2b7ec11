"""What the coordinator and the clients share."""
