"""This package remembers what each prompt usually gives, under the hash of its request.

`usual` learns each prompt's usual replies, for the scorer `unusual`. `replies` keeps a sample of
vectors, against which `witness` bets.
"""
