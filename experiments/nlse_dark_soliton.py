"""The dark soliton of Caplan and Carretero-González (2010): its timings, and the orders of the scheme.

python experiments/nlse_dark_soliton.py    (writes output/nlse_dark_soliton.png; some minutes on a CPU)
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from diffphys import nlse

sys.path.append(str(Path(__file__).parent / "benchmarks"))
from measure import first_and_warm, print_machine, print_row  # noqa: E402
from nlse_cases import PHYSICS, dark_run, soliton  # noqa: E402

PAPER = {10**4: (1.64, 17.18), 10**5: (6.72, 171.26), 10**6: (54.23, 4062.08)}  # s: GTX 260, 2 GHz Xeon


def evolve(h, dt, scheme="2shoc", times=(10,)):
    grid = nlse.Grid([(-50, 50)], [round(100 / h) + 1], "msd")
    return nlse.RK4(dt, scheme)(nlse.Equation(**PHYSICS), grid, soliton(grid.coordinates[0], 0), times)


def error(run):
    return float(abs(run.final - soliton(run.grid.coordinates[0], 10)).max())


def show_order(ax, name, steps, errors):
    orders = np.log2(np.divide(errors[:-1], errors[1:]))
    print(f"{name}: errors {', '.join(f'{e:.4g}' for e in errors)}; orders {orders.round(2)}")
    ax.loglog(steps, errors, "o-", label=f"{name}: order {orders[-1]:.2f}")
    ax.set_xticks(steps, map(str, steps))
    ax.set_xticks([], minor=True)
    ax.legend()


def timings():
    print_machine()
    print_row("points", "float32, 1e4 steps, s", "error", "the paper's GPU, s", "the paper's CPU, s")
    for points, paper in PAPER.items():
        run, run_error = dark_run(points, 10_000, dtype="float32")
        print_row(points, first_and_warm(run, repeats=1)[1], run_error(), *map(str, paper))


def main(output=Path("output/nlse_dark_soliton.png")):
    figure, ((profiles, spacetime), (space, time)) = plt.subplots(2, 2, figsize=(11, 8), layout="constrained")
    run = evolve(0.2, 1e-3, times=np.linspace(0, 10, 51))
    print(f"{run}\n  largest error {error(run):.6g}\n")
    run.plot(profiles, "profiles").set_xlim(-10, 15)
    run.plot(spacetime, "spacetime").set_xlim(-10, 15)

    spacings = [0.4, 0.2, 0.1, 0.05]
    for scheme in ("2shoc", "central"):
        show_order(space, scheme, spacings, [error(evolve(h, 1e-3, scheme)) for h in spacings])
    space.set(xlabel="h", ylabel="largest error at t = 10")
    # The spatial error would hide that of the steps, so these compare with short steps on the same grid.
    steps, converged = [0.04, 0.02, 0.01, 0.005], evolve(0.4, 5e-4).final
    show_order(time, "RK4", steps, [float(abs(evolve(0.4, dt).final - converged).max()) for dt in steps])
    time.set(xlabel="dt", ylabel="largest error of the steps, h = 0.4")

    output.parent.mkdir(exist_ok=True)
    figure.savefig(output, dpi=110)
    print(f"Wrote {output}\n")
    timings()


if __name__ == "__main__":
    main()
