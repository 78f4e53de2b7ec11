"""Ways to make things fail: seeded chaos, killed processes, a bad link and mangled input."""
