"""Marking students' submissions, each in a process of its own."""
