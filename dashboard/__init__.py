"""What operators see: the REST API and the reports."""
