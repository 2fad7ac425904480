"""Examples -> a direction."""
