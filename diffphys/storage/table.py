"""Every class that a file can name. The names are part of the format and never change.

A class declares its own axes and units, with `core.quantity`.
"""

import functools

from .kinds import Kind
from .ring_axes import ring_labels

# Classes that a package exports under the name that they have in files.
_PUBLIC = {
    "bk": """Data Dipole StructureFunctions Gaussian MV FixedCoupling RunningCoupling Solver
        Nucleus NuclearDipole KinematicalConstraint TargetRapidity NLO""",
    "gravity": """Polytrope PiecewisePolytrope TabulatedEOS TOV Star Profile Rotating RotatingStar
        CFC GridField InitialData Matter Metric SpectralEOS SoundSpeedEOS ConstantSoundSpeed SelfBound
        WithCrust Branches Likelihood MassRadius Merger HeavyPulsar""",
    "inference": """FitResult MinimizeResult Posterior SensitivityResult Profile Contour Propagated Refits
        SobolResult SobolBounds""",
    "multigrid": "Poisson Solution",
    "nlse": """Grid Equation RK4 SplitStep Run GroundState Modes Vortices Fibre DispersionTable RK4IP FibreRun
        Dipolar LeeHuangYang ThreeBodyLoss SpinExchange Noise Condensate Flight StationaryState""",
    "pion": "NJL Vacuum MeanField ScatteringLengths Damping Rates CrossSections Width",
    "quadrature": "Nested Integral Linear SquareRoot Resonance Tail",
    "tracking": """Beam Errors Tracker Particles Tracks Trajectory Aperture MomentumAperture Optics
        SynchrotronMotion TrackedDetuning Chromaticity Detuning FrequencyMap Smear Spectrum DrivingTerms
        SextupoleKnobs OptimizedSextupoles ResponseMatrix OrbitCorrection ResponseFit
        Initial Row Survey Target Match Equilibrium TouschekLifetime IntrabeamRates SteadyBeam""",
}
_ELEMENTS = """Element Drift Marker Monitor Collimator Quadrupole Sextupole Octupole SBend RBend
    Multipole DipEdge Kicker HKicker VKicker Solenoid RFCavity SRotation"""

KINDS = {
    **{
        f"{package}.{name}".removeprefix("inference."): Kind(f"{package}:{name}")
        for package, names in _PUBLIC.items()
        for name in names.split()
    },
    **{f"tracking.{name}": Kind(f"tracking:{name}", convert="elements") for name in _ELEMENTS.split()},
    "tracking.Ring": Kind("tracking:Ring", convert="rings", labels=ring_labels),
    "FitResult.Uncertainty": Kind("inference.optimizers.linearization:Uncertainty"),
    "gravity.Likelihood.Mixture": Kind("gravity.likelihoods.mixture:Mixture"),
    "gravity.Likelihood.SpinResponse": Kind("gravity.likelihoods.spin:SpinResponse"),
    "gravity.Star.Interior": Kind("gravity.static.star:Interior"),
    "gravity.RotatingStar.Spacetime": Kind("gravity.rotating.rotating_star:Spacetime"),
    "gravity.RotatingStar.Scales": Kind("gravity.rotating.equilibrium:Scales"),
    "nlse.Equation.Function": Kind("nlse.functions:Function", is_function=True),
    "tracking.Ring.Lattice": Kind("tracking.lattice.layout:Layout", convert="lattices"),
    "tracking.Optics.Integrals": Kind("tracking.optics.radiation:Integrals"),
    "tracking.ResponseMatrix.Channels": Kind("tracking.correction.devices:Channels"),
}


@functools.lru_cache(maxsize=256)
def name_of(cls: type) -> str | None:
    """The name of a class in files, if any. No subclass has one but an element. Imports no other field."""
    library, _, module = cls.__module__.partition(".")
    is_element = any(base.__module__ == "diffphys.tracking.elements.base" for base in cls.__mro__)
    otherwise = "tracking.Element" if is_element else None
    if library != "diffphys":
        return otherwise
    package = module.partition(".")[0]
    return next((name for name, k in KINDS.items() if k.home.startswith(package) and k.cls is cls), otherwise)
