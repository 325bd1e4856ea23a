"""The command that runs the benchmarks writes their tables into the manual, and nothing else."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

FOLDER = Path(__file__).parents[1] / "experiments" / "benchmarks"
run = SimpleNamespace(**runpy.run_path(str(FOLDER / "run.py")))

TABLES = "Measured on a CPU.\n\n| Job |\n| --- |\n| χ² |\n\n| Size |\n| --- |\n| 2 |\n"
PRINTED = "A peer loads.\n" + TABLES.replace("| χ²", "A peer compiles.\r| χ²")
SCRIPTS = {
    "crashes": f"print({TABLES!r}); raise SystemExit(3)",
    "silent": "print('Measured on a CPU.')",
    "works": f"print({PRINTED!r})",
    "reads": "import sys; print(open(sys.argv[1], encoding='utf-8').read())",
}


def page_with(*written):
    return "".join(
        f"Prose.\n\n<!-- {name} -->\n{TABLES if name in written else 'Old.'}\n<!-- end of {name} -->\n"
        for name in SCRIPTS
    )


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.setenv("DIFFPHYS_DATA", str(tmp_path))
    for name, script in SCRIPTS.items():
        (tmp_path / f"{name}.py").write_text(script, encoding="utf-8")
    (tmp_path / "page.md").write_text(page_with(), encoding="utf-8")
    return tmp_path / "page.md"


def main(page, *arguments):
    benchmarks = [
        run.Benchmark("cpu", page.with_name(f"{name}.py"), *["data.txt"] * (name == "reads"))
        for name in SCRIPTS
    ]
    run.main(arguments, benchmarks, page)


def test_failures_are_named_and_keep_their_tables(page, capsys):
    with pytest.raises(SystemExit, match="as they were: crashes, silent$"):
        main(page)
    assert page.read_text(encoding="utf-8") == page_with("works")
    printed = capsys.readouterr().out
    assert "A peer loads." in printed
    assert "skipped: DIFFPHYS_DATA must name a folder with data.txt" in printed


def test_a_named_benchmark_needs_its_data(page):
    with pytest.raises(SystemExit, match="reads"):
        main(page, "reads")
    page.with_name("data.txt").write_text(TABLES, encoding="utf-8")
    for _ in range(2):
        main(page, "reads")
        assert page.read_text(encoding="utf-8") == page_with("reads")


def test_output_leaves_the_page_alone(page):
    output = page.parent / "elsewhere" / "copy.md"
    main(page, "works", "--output", str(output))
    assert output.read_text(encoding="utf-8") == page_with("works")
    assert page.read_text(encoding="utf-8") == page_with()


def test_an_unknown_name_is_refused(page, capsys):
    with pytest.raises(SystemExit):
        main(page, "work")
    assert "no benchmark is called work." in capsys.readouterr().err


def test_a_cpu_never_fills_the_table_of_a_gpu():
    assert run.obstacle(run.Benchmark("gpu", "benchmarks/bk_gpu.py"), gpu=False) == "JAX finds no GPU"


def test_every_benchmark_is_listed_and_has_its_place_in_the_manual():
    listed = {benchmark.script for benchmark in run.BENCHMARKS}
    scripts = {path for path in FOLDER.glob("*.py") if "__main__" in path.read_text(encoding="utf-8")}
    assert {path.resolve() for path in scripts if path.stem != "run"} <= listed
    for benchmark in run.BENCHMARKS:
        assert benchmark.script.is_file()
        run.with_tables(run.PAGE.read_text(encoding="utf-8"), benchmark.name, "")
