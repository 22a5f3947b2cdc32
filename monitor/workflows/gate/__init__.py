"""`gate` asks both sides until it has a verdict, and keeps the pairs that it paid for."""
