"""Sextupole settings at a fixed chromaticity.

`families` finds the parameters that are sextupole strengths. `knobs` makes the null space of their chromatic
response, and projects a setting back onto the chromaticity and its bounds. `optimization` moves in that
space, first by `descent` on the smooth `objective` and then by `evolution` on what is tracked. Its `record`
holds the apertures and the `lifetime` of the settings on the way, and ranks them.
"""
