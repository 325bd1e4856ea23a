"""Sextupole settings at a fixed chromaticity.

`families` finds the parameters that are sextupole strengths. `knobs` makes the null space of their chromatic
response, and projects a setting back onto the chromaticity and its bounds. `optimization` descends in that
space on the `objective`, and its `record` tracks the aperture and the `lifetime` on the way.
"""
