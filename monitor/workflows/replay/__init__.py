"""`replay` runs the test once on a file of recorded pairs."""
