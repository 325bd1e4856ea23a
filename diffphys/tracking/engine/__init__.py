"""From a ring to its tracks, in one direction.

`lowering` asks each kind of element for its steps, and adds those of the alignment, the walls and the RF's
clock (`timing`), and the photons' noise (`excitation`). `program` packs them into a table, of which `pulses`
varies entries from turn to turn. `eager` (concrete values) or `traced` loops over the turns, and `backends`
hands each stretch to `xla` or to the kernel in `gpu`. Both lose particles as `turns` says.
"""
