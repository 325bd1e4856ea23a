"""The commands and classes of MAD-X that the reader does not carry out, by what it does with them."""


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# They print, plot or compute without changing the ring. SELECT and EOPTION also serve other commands.
SKIPPED = _words(
    """aperture assign coguess coption create deselect distribution dumpsequ dynap emit endtrack eoption
    eprint esave etable fill help ibs observe plot print printf readmytable readtable resplot ripple run
    rviewer save save_state savebeta sddsin sddsout select select_ptc_normal set setplot show shrink sixtrack
    sodd start survey sxfwrite threader title touschek track twiss usekick usemonitor value write ptc_align
    ptc_create_layout ptc_create_universe ptc_dumpmaps ptc_end ptc_enforce6d ptc_export_xml ptc_knob
    ptc_moments ptc_move_to_layout ptc_normal ptc_observe ptc_oneturnmap ptc_printframes ptc_printparametric
    ptc_refreshpartables ptc_select ptc_select_moment ptc_setswitch ptc_start ptc_track ptc_track_end
    ptc_track_shape ptc_trackline ptc_twiss"""
)
# They act on the computer. They are skipped with a warning, since a later CALL may expect their effect.
NEVER_RUN = ("system", "removefile", "renamefile", "copyfile")
IN_MADX = "Run the script in cpymad, and pass its Madx to tracking.from_madx."
_REMEDIES = {
    IN_MADX: """add2expr constraint couple endmatch fill_knob fix global gweight jacobian level lmdif makethin
    match migrad rmatrix setvars setvars_const setvars_knob setvars_lin siman simplex sxfread tmatrix
    use_macro vary weight""",
    f"{IN_MADX} Or take it out, and give the ring its errors with ring.set_values.": "seterr",
    f"{IN_MADX} Or take it out, and use tracking.correct_orbit or ring.set_values.": """correct getdisp
    getkick getorbit putdisp putkick putorbit readcorr setcorr""",
    "Take it out, and scale the strengths with ring.set_values.": "taper",
    "Take it out, and give each CALL its path.": "chdir",
    "It reaches only PTC's copy of the ring. Take it out, and make the change with ring.set.": """
    ptc_eplacement ptc_open_gino ptc_putbeambeam ptc_read_errors ptc_refresh_k ptc_script ptc_setfieldcomp
    ptc_setknobvalue ptc_varyknob""",
}
# They change the ring or its variables. Each has what to do instead.
REFUSED = {command: remedy for remedy, commands in _REMEDIES.items() for command in _words(commands)}
# Classes that are not modelled, with the attributes that switch them on. While those are 0 they are drifts.
SWITCHES = {
    "beambeam": ("charge",),
    "rfmultipole": ("volt", "knl", "ksl"),
    "nllens": ("knll",),
    "wire": ("current",),
    "thinwire": ("ilnorm",),
    "changeref": ("patch_ang", "patch_trans"),
    "changerefp0": ("p0",),
    "translation": ("x", "px", "y", "py", "t", "pt"),
    "sixmarker": (),
    **dict.fromkeys(("hacdipole", "vacdipole", "twcavity"), ("volt",)),
    **dict.fromkeys(("xrotation", "yrotation"), ("angle",)),
}
OTHER_CLASSES = (*SWITCHES, "beta0")
# Options that change the maps, with the only value that is implemented.
FIXED_OPTIONS = {"update_from_parent": False, "thin_foc": True, "thin_cf": False, "cfsbend": True}
BEAM_FLAGS = ("bunched", "radiate")
BEAM_NUMBERS = _words(
    """mass charge energy pc gamma beta brho ex exn ey eyn et sigt sige kbunch npart bcurrent freq0 circ
    dtbyds deltap alfa u0 qs arad bv pdamp n1min"""
)
# The remaining words that cannot name an element.
OTHER_KEYWORDS = _words(
    """antiproton beam call const cycle delete ealign efcomp electron else elseif endedit endsequence exec
    exit extract flatten if install int ion line macro move negmuon option positron posmuon proton quit real
    reflect remove replace resbeam return seqedit sequence shared stop use while"""
)
