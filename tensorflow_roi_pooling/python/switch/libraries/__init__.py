"""A module for each library, with stand-ins that have its functions' parameters and defaults.

A stand-in raises TypeError or ValueError for a call that it cannot take, and the original then gets
that call. One that has a keyword `original` may also make the original's call itself, by choice.
"""
