"""Condensates of atoms.

`laboratory` states the equation of a gas from the quantities of an experiment, with the constants of `atoms`.
`flight` follows a released cloud, in the expanding coordinates of `frame`.
"""
