"""Rings from and to the objects of other codes, which parse their own files and are imported when needed.

The converters of pyAT and Xsuite list `Part`s, of which `assembly` makes a ring, and read a ring's `rows`.
`cpymad` hands MAD-X's definitions to the reader of scripts, and `elegant` mends what pyAT reads of elegant.
"""
