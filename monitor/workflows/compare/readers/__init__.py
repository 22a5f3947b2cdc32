"""What evaluation tools and people write, read as records."""
