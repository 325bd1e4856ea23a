"""Files of cross-sections and of dipoles.

`hera` makes `Data` of the `measurements` in files of `xfitter`, of `hepdata`, or in `plain` tables. `columns`
splits a table into named columns, and `remarks` reads what its titles say of them. `dipole_tables` reads and
writes N(r, Y).
"""
