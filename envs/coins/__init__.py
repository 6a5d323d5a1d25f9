"""Finding a heavy coin with the fewest tosses."""
