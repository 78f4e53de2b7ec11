"""Answers from independent libraries, to hold ours against."""
