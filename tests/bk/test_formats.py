"""xFitter's and HEPData's files, and tables of FL and of heavy quarks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import diffphys as dp
from diffphys import bk

XFITTER = """* From "A paper" & its authors
&Data
   Name = 'Made up / for a test!'   ! a comment
   NData = 3, NColumn = 11
   ColumnType = 'Flag',2*'Bin','Dummy','Sigma',6*"Error"
!  ColumnName = 'x','Q2','y'
   ColumnName = 'binFlag','x','Q2','W','reduced x-section',
                'stat const','uncor:A','ignore','lumi:M','scale+','scale-'
   CInfo = 'e charge', 'sqrt(S)', 'reduced'
   DataInfo = 1., 0.3D+03, 1.
   Reaction = 'NC e+-p'
   Percent = F, .true., 4*T
&END
&PlotDesc
   PlotOptions(1) = 'Title:Q2 = 5 @YTitle: #sigma^{cc}_{red}'
&End
* x Q2 ...
1 1e-4 4.5 9 0.8 0.03 5 99 1 2 -4
0 2e-4 4.5 9 0.7 0.03 5 99 1 2 -4
1 1e-3 9.0 9 0.5 0.06 16 99 1 -2 2
"""
SHIFTS = np.array([[0.008, 0.024], [0.005, -0.01]])

HEPDATA = """#: table_doi: 10.17182/hepdata.1.v1/t1
#: name: Table 1
#: description: Cross sections, which were made up.
The errors are 68 % intervals, 1, 2.

#: data_file: Table1.yaml
#: keyword reactions: E+ P --> E+ X
#: keyword cmenergies: 300.0
#: Q**2 [GEV**2],,,4.5
#: RE,,,E+ P --> E+ X
X,X LOW,X HIGH,SIG(RED),stat +,stat -,sys +,sys -,"sys,lumi +","sys,lumi -","sys,scale +","sys,scale -"
1e-4,0,2e-4,0.8,0.03,-0.03,5%,-5%,1%,-1%,2%,-4%
1e-3,2e-4,1,-,,,,,,,,

#: Q**2 [GEV**2],,,9
#: RE,,,E+ P --> E+ X
X,X LOW,X HIGH,SIG(RED),stat +,stat -,sys +,sys -,"sys,lumi +","sys,lumi -","sys,scale +","sys,scale -"
1e-4,0,2e-4,-,,,,,,,,
1e-3,2e-4,1,0.5,0.06,-0.06,16%,-16%,1%,-1%,-0.01,0.01
"""


def in_a_spreadsheet(text):
    text = text.replace('"sys,', "sys@").replace('"', "").replace(",", ";").replace("@", ",")
    lines = [line if line.startswith("#") else line.replace(".", ",") for line in text.splitlines()]
    return "\ufeff" + "\r\n".join(line + ";" * (11 - line.count(";")) for line in lines)


@pytest.mark.parametrize(
    "text",
    [
        XFITTER,
        XFITTER.replace("\n", "\r\n").replace("&END", "/").replace("NData", "NDATA"),
        XFITTER.replace("Percent = F, .true., 4*T", "Percent = 6*true\n Percent(1) = false"),
        XFITTER.replace(
            "Reaction = 'NC e+-p'", "TermSource = 'use:hf_scheme_DISNC' TermInfo = 'type=sigred'"
        ),
        HEPDATA,
        HEPDATA.replace("#: keyword cmenergies: 300.0\n", "").replace(
            "#: RE", "#: SQRT(S) [GeV],,,300\n#: RE"
        ),
        HEPDATA.replace("Q**2 [GEV**2]", "$Q^2$ [GeV$^2$]").replace("X,X LOW", r"$x_{\rm Bj}$,X LOW"),
        in_a_spreadsheet(HEPDATA),
    ],
    ids=range(8),
)
def test_each_format_gives_the_same_data(save, text):
    data = bk.read_hera(save(text))
    assert (data.flavour, data.observable) == ("all", "sigma_r")
    assert_allclose([data.x, data.q_sq, data.y, data.value], [[1e-4, 1e-3], [4.5, 9], [0.5, 0.1], [0.8, 0.5]])
    assert_allclose(data.covariance, SHIFTS @ SHIFTS.T + np.diag([0.05, 0.1]) ** 2, rtol=1e-12)
    assert_allclose(data.error**2, np.diag(data.covariance), rtol=1e-12)


@pytest.mark.parametrize(
    ("text", "flavour", "observable"),
    [
        (XFITTER.replace("e+-p", "e+-p beauty"), "beauty", "sigma_r"),
        (XFITTER.replace("e+-p", "e+-p FL"), "all", "fl"),
        (XFITTER.replace("Reaction", "TermInfo = 'type=F2:flav=c:echarge=1' Reaction"), "charm", "f2"),
        (HEPDATA.replace("SIG(RED)", r"$\sigma_{\rm red}^{c\bar{c}}$"), "charm", "sigma_r"),
        (
            HEPDATA.replace("SIG(RED)", r"$F_2^{b\bar{b}}$").replace("Cross", "Charm and beauty"),
            "beauty",
            "f2",
        ),
        (HEPDATA.replace("E+ X", "E+ CHARM CHARMBAR X"), "charm", "sigma_r"),
        (HEPDATA.replace("SIG(RED)", "$F_{L}$"), "all", "fl"),
        ("#Q**2\tX\tFL\ttot\n4.5\t1e-4\t0.8\t0.1\n", "all", "fl"),
        ("# The longitudinal structure function\n4.5 1e-4 0.8 0.1\n", "all", "fl"),
        ("# F_L of 2013\n# Q2 x y value error\n4.5 1e-4 0.5 0.8 0.1\n", "all", "fl"),
        ("x,Q2,F2cc,dF2\n1e-4,4.5,0.8,0.1\n", "charm", "f2"),
        ("# Charm and beauty\nQ2 x y sigma_bb error\n4.5 1e-4 0.5 0.8 0.1\n", "beauty", "sigma_r"),
        ("# sigma_r = F2 - f(y) FL\n4.5 1e-4 0.5 0.8 0.1\n", "all", "sigma_r"),
    ],
    ids=range(13),
)
def test_files_say_what_they_measure(save, text, flavour, observable):
    data = bk.read_hera(save(text))
    assert (data.flavour, data.observable, data.q_sq[0], data.value[0]) == (flavour, observable, 4.5, 0.8)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (XFITTER.replace("NData = 3", "NData = 4"), "line 2: NData is 4, but there are 3 rows"),
        (XFITTER.replace(" -2 2", " -2"), "line 20: there are 10 columns"),
        (XFITTER.replace("0.06", "n/a"), "line 20: .* finite number"),
        (XFITTER.replace("4*T", "3*T"), "Percent must be"),
        (XFITTER.replace("4*T", "999999999*T"), "limit"),
        (XFITTER.replace("'W',", ""), "11 types and 10 names"),
        (XFITTER.replace("NC e", "CC e"), "charged currents"),
        (XFITTER.replace("NC e+-p", "DDIS"), "Reaction is 'ddis'"),
        (XFITTER.replace("D+03, 1.", "D+03, 0."), "not reduced"),
        (XFITTER.replace("0.3D+03", "30"), "line 18: y .* above 1"),
        (XFITTER.replace("sqrt(S)", "other"), "pass sqrt_s"),
        (XFITTER + XFITTER, "second table"),
        (XFITTER.split("&END")[0], "no &End"),
        (HEPDATA.replace("E+ X", "NUEBAR X"), "charged currents"),
        (HEPDATA.replace("SIG(RED)", r'"$\sigma_{r,\rm CC}^{+}$"'), "charged currents"),
        (HEPDATA.replace("E+ X", "E+ P X"), "the reaction is"),
        (HEPDATA.replace("E+ P", "E+ DEUT"), "the reaction is"),
        (HEPDATA.replace("SIG(RED)", "D2SIG/DX/DQ**2 [PB/GEV**2]"), "no reduced cross-section"),
        (HEPDATA.replace("SIG(RED)", "F2", 1), "choose with observable"),
        (HEPDATA.replace("300.0", "300.0 | 318.0"), "pass sqrt_s"),
        (HEPDATA.replace(",,,9", ",,,8-10"), "q_sq must be a finite number"),
        (HEPDATA + HEPDATA, "another table"),
        ("# FL\n4.5 1e-4 0.3 0.1 0.05\n", "needs a header"),
        ("Q2 x F2 FL error\n4.5 1e-4 0.8 0.3 0.1\n", "choose with observable"),
        ("Q2 x F2 stat tot\n4.5 1e-4 0.8 0.3 0.5\n", "say what they are"),
        ("# errors in %\nQ2 x FL stat sys\n4.5 1e-4 0.8 0.3 0.5\n", "per cent"),
        ("# charm and beauty\n4.5 1e-4 0.5 0.8 0.1\n", "both charm and beauty"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_unusable_files(save, text, cause):
    with pytest.raises(dp.InputError, match=f"table.txt.*{cause}"):
        bk.read_hera(save(text))


def test_options_choose_among_observables(save):
    path = save("Q2 x F2 error FL err\n4.5 1e-4 0.8 0.02 0.3 0.1\n")
    for observable, expected in (("f2", (0.8, 0.02)), ("fl", (0.3, 0.1))):
        data = bk.read_hera(path, observable=observable)
        assert (data.value[0], data.error[0]) == expected
    with pytest.raises(dp.InputError, match="column error is missing"):
        bk.read_hera(save("Q2 x F2 FL error\n4.5 1e-4 0.8 0.3 0.1\n"), observable="fl")
    with pytest.raises(dp.InputError, match="column FL is missing"):
        bk.read_hera(save("Q2 x y sigma_r error\n4.5 1e-4 0.8 0.3 0.1\n"), observable="fl")
    assert bk.read_hera(save(HEPDATA.replace("SIG(RED)", "F2", 1)), observable="f2").value.tolist() == [0.8]
    assert_allclose(bk.read_hera(save("Q2 x sigma_r error\n4.5 1e-4 0.8 0.1\n"), sqrt_s=300).y, 0.5)


def test_hepdata_may_give_x_as_a_dependent_variable(save):
    text = "#: table_doi: 10.17182/hepdata.2.v1/t6\nQ**2 [GEV**2],X\n2,1e-4\n5,2e-4\n\n"
    text += (
        "Q**2 [GEV**2],FL,stat +,stat -,total +,total -\n2,-0.1,0.1,-0.1,0.2,-0.2\n5,0.3,0.1,-0.1,0.1,-0.1\n"
    )
    data = bk.read_hera(save(text))
    assert_allclose([data.x, data.value, data.error], [[1e-4, 2e-4], [-0.1, 0.3], [0.2, 0.1]])
    assert "FL" in repr(data) and data.plot(prediction=[0.1, 0.2]).get_yscale() == "linear"


def test_a_sum_of_sources_gives_the_total_error_but_not_the_covariance(save):
    data = bk.read_hera(save(HEPDATA.replace("sys,scale", "sys,cor")))
    assert_allclose(data.error, bk.read_hera(save(HEPDATA)).error)
    for covariance in (lambda: data.covariance, lambda: bk.joint_covariance(data)):
        with pytest.warns(UserWarning, match="sys,cor' is a sum in quadrature"):
            covariance()


def test_a_plain_table_keeps_its_correlated_errors(save):
    text = "Q2 x FL Δstat Δuncor Δcor Δtot\n2 1e-4 0.2 0.03 0.04 0.12 0.13\n5 2e-4 0.3 0.06 0.08 0.05 0.11\n"
    expected = np.diag([0.05, 0.1]) ** 2 + np.outer([0.12, 0.05], [0.12, 0.05])
    data = bk.read_hera(save(text), save(text.replace("e-4", "e-3"), "another_experiment.txt"))
    assert_allclose(data.covariance, block_diag(expected, expected), rtol=1e-12)


def test_sources_are_shared_by_name(save):
    other = XFITTER.replace("4.5", "3.5").replace("9.0", "8.0").replace("'scale", "'other")
    shifts = np.block([[SHIFTS, np.zeros((2, 1))], [SHIFTS * [1, 0], SHIFTS[:, 1:]]])
    expected = shifts @ shifts.T + np.diag([0.05, 0.1] * 2) ** 2
    first = save(XFITTER)
    assert_allclose(bk.read_hera(first, save(other, "other.dat")).covariance, expected, rtol=1e-12)
    fl = save(other.replace("e+-p", "e+-p FL"), "fl.dat")
    with pytest.raises(dp.InputError, match="different observables"):
        bk.read_hera(first, fl)
    assert_allclose(bk.joint_covariance(bk.read_hera(first), bk.read_hera(fl)[:]), expected, rtol=1e-12)
    unnamed = bk.Data(1e-3, 2.0, 0.5, 1.0, uncorrelated=0.3, correlated=[[0.4]])
    assert_allclose(bk.joint_covariance(unnamed, unnamed), np.eye(2) / 4)

    later = HEPDATA.replace(",4.5", ",3.5").replace(",,,9", ",,,8")
    for record, sources in (("hepdata.1.", 2), ("hepdata.7.", 4)):
        both = bk.read_hera(save(HEPDATA), save(later.replace("hepdata.1.", record), "later.csv"))
        assert len(both.sources) == sources


def test_the_formats_of_the_hera_combination_agree(data):
    folder = data / "bk"
    original, newer = folder / "HERA1+2_NCep_460.dat", folder / "more" / "HERA1+2_NCep_460-thexp.dat"
    alone = bk.read_hera(newer)
    assert alone.correlated.shape == (210, 169)
    assert (alone.q_sq[0], alone.x[0], alone.y[0], alone.sigma_r[0]) == (1.5, 3.48e-5, 0.85185, 0.54243)
    expected, found = (bk.read_hera(folder / "HERA1+2_NCep_820.dat", path) for path in (original, newer))
    assert_allclose(found[np.arange(len(found)) != 112].covariance, expected.covariance, rtol=1e-12)
    for other in (original, folder / "d09-158.nce+p.txt", folder / "more" / "hera_wcomp.csv"):
        with pytest.raises(dp.InputError, match="count twice"):
            bk.read_hera(newer, other)

    table, exported = bk.read_hera(original), bk.read_hera(folder / "more" / "hera_wcomp.csv")
    exported = exported[-89:]  # those at 225 GeV that the table has too
    table = table[
        np.argmin(np.abs(exported.x[:, None] / table.x - 1) + np.abs(exported.q_sq[:, None] - table.q_sq), 1)
    ]
    assert_allclose([exported.y, exported.error], [table.y, table.error], rtol=0.01)
    for name in exported.sources[1:]:
        ours, theirs = (each.correlated[:, each.sources.index(name)] for each in (exported, table))
        assert_allclose(ours, theirs, atol=1e-4)


def test_the_charm_combination(data, save):
    path = data / "bk" / "more" / "H1ZEUS_Charm_combined.dat"
    charm = bk.read_hera(path)
    assert (charm.flavour, charm.correlated.shape) == ("charm", (52, 44))
    assert (charm.x[0], charm.q_sq[0], charm.y[0], charm.sigma_r[0]) == (0.00018, 5.0, 0.274484, 0.1494901)
    rows = path.read_text().rsplit("&End", 1)[1]
    names = " ".join(["x Q2 y s_r stat unc tot", *(f"d{i}" for i in range(1, 43)), "p1 p2"])
    table = bk.read_hera(save(f'"{names}"{rows}'))  # the layout of the collaborations' own table
    assert (table.flavour, table.sources) == ("charm", charm.sources)
    assert_allclose(table.covariance, charm.covariance, rtol=1e-12)
    assert_allclose(table.error, charm.error, rtol=1e-4)
