import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffphys as dp
from diffphys import bk

ROWS = [["2.5", "1e-4", "0.25", "0.81", "0.02"], ["10", "2.5e-3", "0.04", "0.75", "0.015"]]
NAMES = ["Q2", "x", "y", "sigma_r", "error"]


def joined(rows, separator=" ", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


@pytest.mark.parametrize(
    "text",
    [
        joined(ROWS),
        "# Cuts on Q2, x and y are as published\n\n" + joined(row + ["7 # ZEUS"] for row in ROWS),
        "\ufeff" + joined([NAMES, [""] * 5, *ROWS], ",", "\r\n"),
        "Run 7\n" + joined([[name.upper() for name in NAMES], *ROWS], ";").replace(".", ","),
        joined([NAMES, *ROWS], "\t").replace(".", ",").replace("Q2", "Q^2 [GeV^2]"),
        joined([[f'"{word}"' for word in row] for row in [NAMES, *ROWS]], ", "),
        joined(row[::-1] for row in [NAMES, *ROWS]),
        "# " + joined(row[::-1] for row in [NAMES, *ROWS]),
        "# Q2 x y measured total\n" + joined(ROWS).replace("e-", "D-"),
        joined([["", *NAMES], *([str(i), *row] for i, row in enumerate(ROWS))], ","),
        joined([NAMES, ROWS[0], NAMES, ROWS[1]]),
    ],
)
def test_plain_tables_as_people_save_them(save, text):
    data = bk.read_hera(save(text))
    assert_array_equal(
        np.column_stack([data.q_sq, data.x, data.y, data.sigma_r, data.error]), np.array(ROWS, float)
    )
    assert_array_equal(data.covariance, np.diag(data.error**2))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        (joined(ROWS).encode("utf-16"), "UTF-8"),
        (joined(row[:4] for row in ROWS), "line 1: there are 4 columns"),
        (joined([ROWS[0], ROWS[1][1:]]), "line 2: there are 4 columns"),
        (joined(ROWS).replace("0.75", "n/a"), "line 2: sigma_r must be a finite number"),
        (joined(ROWS).replace("0.81", "nan"), "line 1: sigma_r"),
        (joined(ROWS).replace("10 ", "#DIV/0! "), "line 2: q_sq"),
        (joined(row + ["0.1"] * 171 for row in ROWS), "line 1: a table of 176 columns needs the header"),
        (joined([["Bin", "number", *NAMES], *(["1", *row] for row in ROWS)]), "line 2: there are 6 columns"),
        ("2.5 1e-4\n" + joined(ROWS), "line 1"),
        (joined(ROWS).replace("0.015", "0"), "line 2: error.*positive"),
        (joined([row[1], row[0], *row[2:]] for row in ROWS), "line 1: x.*between 0 and 1"),
        (joined([NAMES, *ROWS]).replace("error", "error [%]"), "line 1: the column error is missing"),
        ("# " + joined([NAMES, *ROWS]).replace("error", "error(%)"), "the column error is missing"),
        ("# Q2 x y sigma_r stat sys\n" + joined(row + ["0.03"] for row in ROWS), "column error is missing"),
        ("Q2 x y xF3 error\n" + joined(ROWS), "line 1: the column sigma_r is missing"),
        ("# Q2 x sigma_r stat sys\n" + joined(ROWS), "line 1: the column y is missing"),
        (joined([NAMES + ["x"], *(row + ["1"] for row in ROWS)]), "x is there twice"),
        (joined(ROWS, "\t").replace("10\t", "1,200\t"), "line 2.*decimal mark"),
        (joined(ROWS * 11_000), "limit"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_unusable_tables(save, text, cause):
    with pytest.raises(dp.InputError, match=f"table.txt.*{cause}"):
        bk.read_hera(save(text))


def test_missing_and_repeated_files(save, tmp_path):
    with pytest.raises(dp.InputError, match="Cannot read .*absent"):
        bk.read_hera(tmp_path / "absent")
    with pytest.raises(dp.InputError, match="count twice"):
        bk.read_hera(save(joined(ROWS)), save(joined(ROWS, ","), "copy.csv"))


def test_files_of_a_release_share_their_correlated_errors(save):
    random = np.random.default_rng(0)
    shifts, own = random.normal(size=(2, 169)), random.uniform(1, 2, (2, 2))
    names = ["Q2", "x", "y", "Sigma", "stat", "uncor"] + [f"sys{i}" for i in range(1, 163)]
    names += ["tot_noproc", "delta_rel", "delta_1", "delta_2", "delta_3", "delta_4", "delta_gp", "delta_had"]
    paths = []
    for i in range(2):
        errors = [*own[i], *shifts[i, :162], np.linalg.norm([*own[i], *shifts[i, :162]]), *shifts[i, 162:]]
        paths.append(save(joined([names, [], ROWS[i][:4] + list(map(str, errors))]), f"{i}.dat"))
    data = bk.read_hera(*paths, save("5 1e-3 0.1 0.9 0.05"))
    unit = np.array([0.0081, 0.0075])
    expected = np.diag([0, 0, 0.05**2])
    expected[:2, :2] = np.outer(unit, unit) * (shifts @ shifts.T + np.diag(np.sum(own**2, axis=1)))
    assert_allclose(data.covariance, expected, rtol=1e-12)
    assert_allclose(data.error**2, np.diag(expected), rtol=1e-12)
    assert_allclose(data.select(x_max=1e-3, q_sq=(2.5, None)).covariance, expected[::2, ::2], rtol=1e-12)


def test_published_totals_are_those_of_the_covariance(hera1, hera2):
    assert (hera1.correlated.shape[1], hera2.correlated.shape[1]) == (113, 169)
    assert_allclose(np.sqrt(np.diag(hera1.covariance)), hera1.error, rtol=0.01)  # the file has two decimals
    assert_allclose(np.sqrt(np.diag(hera2.covariance)), hera2.error, rtol=1e-3)


def test_a_dipole_survives_a_table(mve, tmp_path):
    bk.write_dipole(mve, tmp_path / "mve.dat")
    table = bk.read_dipole(tmp_path / "mve.dat")
    assert (table.r_min, table.y_max, table.x0) == (1e-6, 10.0, 0.01)
    r = np.array([1e-6, 0.013, 1.7, 200.0])
    assert_allclose(table(r, 3.33), mve(r, 3.33), rtol=1e-6)


TABLE = "# N = r² (1 + Y) / 1000\n###0.5\n###1.5\n###8\n###0.02\n" + "".join(
    f"###{y}\n" + "".join(f"{(0.5 * 1.5**i) ** 2 * (1 + y) / 1000}\n" for i in range(8)) for y in (0, 0.5, 2)
)


def test_a_table_typed_by_hand(save):
    table = bk.read_dipole(
        save("\ufeffMy table\r\n" + TABLE.replace("\n", " \r\n\r\n").replace("###", "### "))
    )
    assert table.x0 == 0.02 and np.isclose(table.r_max, 0.5 * 1.5**7)
    assert_allclose(table(2.0, 1.2), 4 * 2.2 / 1000, rtol=2e-3)
    with pytest.raises(dp.InputError, match="photon reaches dipoles outside"):
        bk.structure_functions(table, 0.01, 10.0, 16.0)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (joined(ROWS), "no dipole table"),
        (TABLE.rsplit("\n", 2)[0], "line 24: Y = 2 has 7 values"),
        (TABLE.replace("###2\n", "###0.4\n"), "line 24: the rapidities"),
        (TABLE.replace("###1.5", "###0.9"), "line 3: the ratio"),
        (TABLE.replace("###0.02\n", ""), "line 5: expected x0"),
        (TABLE.replace("0.00025\n", "nan\n"), "line 7: N must be a finite"),
        (TABLE.replace("0.00025\n", "2.5\n"), "line 7: N must be between"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_unusable_dipole_tables(save, text, cause):
    with pytest.raises(dp.InputError, match=f"table.txt.*{cause}"):
        bk.read_dipole(save(text))


@pytest.mark.parametrize(("fourth", "x0"), [("4.60517", 0.01), ("0.00000", 1), ("1", 1), ("2.302585", 0.1)])
def test_the_fourth_line_may_be_the_starting_rapidity(save, fourth, x0):
    path = save(TABLE.replace("###0.02", f"###{fourth}"))
    assert_allclose(bk.read_dipole(path).x0, x0, rtol=1e-6)
    assert bk.read_dipole(path, x0=0.5).x0 == 0.5


@pytest.mark.parametrize(
    ("name", "x0", "y_max"),
    [
        ("dipole-kcbk-hera-parent-4.61.dip", 0.01, 16.15),
        ("dipole-tbk-hera-parent-4.61.dip", 0.01, 16.15),
        ("dipole-resumbk-hera-parent-4.61.dip", 0.01, 16.4),
        ("dipole-resumbk-hera-parent-0.00.dip", 1.0, 20.8),
        ("glauber_mve_20", 0.01, 15.2),
    ],
)
def test_published_dipole_tables(data, name, x0, y_max):
    table = bk.read_dipole(data / "bk" / "more" / name)
    assert_allclose([table.x0, table.y_max], [x0, y_max], rtol=1e-6)
    if "kcbk" in name:
        assert_allclose(bk.structure_functions(table, 1e-3, 10.0, 9.74).f2, 0.570, atol=5e-4)


IN_PER_CENT = [[*row[:4], error] for row, error in zip(ROWS, ["0.5", "0.25"], strict=True)]


@pytest.mark.parametrize(
    "text",
    [
        *(
            title + "\n" + joined([NAMES, *IN_PER_CENT])
            for title in [
                "# errors in %",
                "% errors in %",
                "Uncertainties are given in per cent",
                "# Errors (68 % CL) in percent of the cross-section",
                "! err: pct",
                "# relative errors",
                "# errors are relative to sigma_r, not absolute",
                "# the last column is fractional",
                "# percentage uncertainties",
                "# errors are 100*dsigma/sigma",
                "# errors in o/o",
                "# GeV^2 1 1 1 %",
                "HERA;[%];;;",
            ]
        ),
        *(
            joined([[*NAMES[:4], name], *IN_PER_CENT], ",")
            for name in ["error (percent)", "error [pct]", "error (relative)", "rel_error", "err%"]
        ),
        "# Q2 x y sigma_r error in %\n" + joined(IN_PER_CENT),
        "Q2 x y sigma_r error # per cent\n" + joined(IN_PER_CENT),
        joined([NAMES, ["", "", "", "", "%"], *IN_PER_CENT], "\t"),
        joined([[*NAMES, "bin"], ["GeV2", "-", "-", "-", "%", "-"], *([*row, "1"] for row in IN_PER_CENT)]),
        joined(IN_PER_CENT) + "# All errors are per cent.",
        joined(IN_PER_CENT).replace("\n", " # in %\n", 1),
        joined([NAMES, *IN_PER_CENT]).replace("5\n", "5%\n"),
        joined(IN_PER_CENT).replace("\n", " %\n"),
        joined(IN_PER_CENT, ";").replace("\n", " %\n"),
    ],
    ids=lambda text: text[:30],
)
def test_errors_in_per_cent_are_refused_or_converted(save, text):
    with pytest.raises(dp.InputError, match="table.txt, line .*errors='percent'"):
        bk.read_hera(save(text))
    assert_allclose(bk.read_hera(save(text), errors="percent").error, [0.005 * 0.81, 0.0025 * 0.75])


def test_errors_that_only_look_like_per_cent(save):
    path = save(joined(ROWS).replace(" 0.0", " 7.").replace("7.4", "0.04"))
    with pytest.raises(dp.InputError, match="most errors exceed"):
        bk.read_hera(path)
    assert_allclose(bk.read_hera(path, errors="absolute").error, [7.2, 7.15])
    assert_allclose(bk.read_hera(save(joined(ROWS)), errors="relative").error, [0.02 * 0.81, 0.015 * 0.75])


@pytest.mark.parametrize(
    "title",
    [
        "# errors at 68 % CL",
        "Errors: 68% confidence",
        "% a comment about errors",
        "%%% HERA %%%",
        "%",
        "# the normalisation is known to 1 %, or 1.5 per cent at low Q2",
        "# absolute errors, not in per cent or relative",
        "# errors converted from % to absolute",
        "# shifted relative to the 2010 release",
        "# errors of the related release, see x.org/a%20b",
        "# inclusive, including charm and beauty; charm mass 1.4",
    ],
)
def test_titles_that_change_nothing(save, title):
    data = bk.read_hera(save(title + "\n" + joined([NAMES, *ROWS])))
    assert data.flavour == "all" and data.error.tolist() == [0.02, 0.015]


def test_a_further_column_may_be_in_per_cent(save):
    text = joined([[*NAMES, "stat [%]"], ["GeV2", "-", "-", "-", "-", "%"], *([*row, "2"] for row in ROWS)])
    assert bk.read_hera(save(text)).error.tolist() == [0.02, 0.015]


def measured(seed, size=40):
    """A table of an independent experiment, at the same points for every seed."""
    x = np.round(np.geomspace(1.234e-4, 1e-2, size), 7)
    noise = np.random.default_rng(seed).normal(0, 0.02, size)
    return np.column_stack([np.full(size, 10.0), x, 1e-4 / x, 0.3 * x**-0.15 + noise, np.full(size, 0.02)])


def as_text(table, form="{:.8g}"):
    return joined([form.format(value) for value in row] for row in table)


@pytest.mark.parametrize("seed", range(5))
def test_what_would_count_twice_is_refused(save, seed):
    first, second = measured(seed), measured(seed + 10)
    path = save(as_text(first))
    assert len(bk.read_hera(path, save(as_text(second), "other.txt"))) == 80
    update = first * [1, 1, 1, 0.8, 0.9] + second * [0, 0, 0, 0.2, 0]  # a combination that contains the first
    for copy in (
        as_text(first[::-1]),
        as_text([*second[:9], first[20]]),
        as_text(first[5:8], "{:.3e}"),
        as_text(first * [1, 1, 1, 1, 1.2]),
        as_text(update),
    ):
        with pytest.raises(dp.InputError, match="copy.txt, line .*table.txt, line .*count twice"):
            bk.read_hera(path, save(copy, "copy.txt"))
    with pytest.raises(dp.InputError, match="line 41: .*line 4, .*count twice"):
        bk.read_hera(save(as_text([*first, first[3]])))
    q_sq, x, *rest = np.vstack([first, first[7:9]]).T
    with pytest.raises(dp.InputError, match="Points 7 and 40 .* count twice"):
        bk.Data(x, q_sq, *rest)
    assert len(bk.Data(x, q_sq, rest[0])) == 42  # points to predict may repeat


def test_releases_and_their_copies_are_not_joined(data):
    first, second = data / "bk" / "d09-158.nce+p.txt", data / "bk" / "HERA1+2_NCep_920.dat"
    plain = data / "bk" / "more" / "hera_combined_sigmar.txt"
    for pair in ((first, second), (plain, first), (second, plain), (second, second)):
        with pytest.raises(dp.InputError, match="count twice"):
            bk.read_hera(*pair)
    both = [bk.read_hera(path) for path in (first, second)]
    with pytest.raises(dp.InputError, match="count twice"):
        bk.Data(*(np.hstack([getattr(d, name) for d in both]) for name in ("x", "q_sq", *NAMES[2:])))


def test_other_processes_are_not_taken_for_the_inclusive_one(data, save, mve):
    folder = data / "bk" / "more"
    charm = bk.read_hera(folder / "hera_II_combined_sigmar_cc.txt")
    assert (charm.flavour, len(charm), charm.sigma_r[0], charm.error[0]) == ("charm", 52, 0.1142, 0.0193)
    with pytest.raises(dp.InputError, match="These are charm data"):
        bk.reduced_cross_section(mve, charm.select(x_max=0.01), 16.0)
    with pytest.raises(dp.InputError, match="different flavours"):
        bk.read_hera(folder / "hera_II_combined_sigmar_cc.txt", folder / "hera_combined_sigmar.txt")
    with pytest.raises(dp.InputError, match="These data are F2"):
        bk.reduced_cross_section(mve, bk.read_hera(save("# Q2 x y F2 error\n" + joined(ROWS))), 16.0)
    with pytest.raises(dp.InputError, match="charged currents"):
        bk.read_hera(save(joined(ROWS), "HERA1+2_CCep.dat"))
