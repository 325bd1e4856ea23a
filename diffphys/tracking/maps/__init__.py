"""The symplectic maps from which every element is composed. This is the only statement of the physics."""
