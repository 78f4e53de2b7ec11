"""The sections of a job file, each with the checks that need no other section."""
