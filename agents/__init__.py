"""The agent interface, and the classical and learned agents behind it."""
