"""Live traffic, from the rows that are posted to the pairs that are bet on."""
