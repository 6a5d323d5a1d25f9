"""Agents for the coin problems."""
