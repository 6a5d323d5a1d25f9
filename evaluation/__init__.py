"""From episodes to estimates, rankings and reports."""
