"""Betting on a two-horse race with expert advice."""
