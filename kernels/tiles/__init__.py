"""Register tiles and what is done with them, beneath both the library's microkernels and users' `subgroup`.

Nothing here knows Numba's types or an operation's arguments.
"""
