"""Everyday units in terms of G = c = M☉ = 1: `9e14 * G_PER_CM3` is a density, and `radius / KM` is in km."""

_C = 299792458.0  # m/s
_G = 6.6743e-11  # m³/(kg s²)
_LENGTH = 1.3271244e20 / _C**2  # GM☉/c² in m

KM = 1e3 / _LENGTH
HZ = _LENGTH / _C
PER_M2 = _LENGTH**2  # a pressure or an energy density with G = c = 1
G_PER_CM3 = 1e3 * _G / _C**2 * PER_M2
DYN_PER_CM2 = 0.1 * _G / _C**4 * PER_M2
MEV_PER_FM3 = 1.602176634e33 * DYN_PER_CM2
BARYON_PER_FM3 = 1.66e15 * G_PER_CM3  # a rest-mass density, with 1.66e-24 g for each baryon
