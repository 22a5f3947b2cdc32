"""This package turns posted rows of live traffic into pairs. Rows are parsed, packed and queued.
A round's choice among them reads no store and no clock, and sees no reply, so it cannot favor one.
"""
