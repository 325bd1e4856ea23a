"""Reading and writing files.

`files` reads text within a limit and replaces a file whole or not at all, through `compression`. `tables`
finds the rows of numbers in such text. `netcdf` holds named arrays, for `diffphys.save` and for
`checkpoints`, which knows its problem by `fingerprints`. `interrupts` guards both against Ctrl-C.
"""
