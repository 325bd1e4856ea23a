import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffphys as dp
from diffphys import bk

ROWS = [["2.5", "1e-4", "0.25", "0.81", "0.02"], ["10", "2.5e-3", "0.04", "0.75", "0.015"]]
NAMES = ["Q2", "x", "y", "sigma_r", "error"]


def joined(rows, separator=" ", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


@pytest.fixture
def save(tmp_path):
    def save(text, name="table.txt"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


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
        ("# Q2 x y F2 error\n" + joined(ROWS), "line 1: the column sigma_r is missing"),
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
