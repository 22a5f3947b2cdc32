"""This package keeps all that must survive a crash, in SQLite or PostgreSQL.

A caller opens a transaction with `database.Database`, and passes its connection to the functions
of the other modules. `schema` has the tables, `views` reads them, and `rounds` commits a round.
"""
