"""The parts of `formats.read_eos`.

`rows` reads the cells of a file, and `headers` what the lines above them say. `columns` chooses the pressure
and the energy density among them. `compose` reads CompOSE's pair of files.
"""
