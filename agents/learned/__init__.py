"""Policies that are trained from rewards."""
