"""What a dipole gives beyond the proton's structure functions: `nuclei`, and gluons and `hadrons`."""
