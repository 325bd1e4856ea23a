"""Spinors and droplets on a CPU: python experiments/benchmarks/nlse_condensates_cpu.py"""

from measure import first_and_warm, print_header, print_machine, print_row
from nlse_cases import droplet, spinor_runs


def spinor(points, steps=512):
    own, peer, difference = spinor_runs(points, steps)
    print_header(f"Split steps of spin 1, {points}²", "A step, µs", "First call, s", "Difference from pygpe")
    print_row("pygpe", 1e6 * first_and_warm(peer, 1)[1] / steps, "", "")
    first, warm = first_and_warm(own)
    print_row("diffphys", 1e6 * warm / steps, first, difference())


def ground_state(points):
    solve, error = droplet(points)
    states = []
    first, warm = first_and_warm(lambda: states.append(solve()) or states, 1)
    print_header("A dysprosium droplet", "Later, s", "First call, s", "Iterations", "Error of the energy")
    print_row(" × ".join(map(str, points)), warm, first, int(states[0].iterations), error(states[0]))


if __name__ == "__main__":
    print_machine("pygpe")
    spinor(128)
    ground_state((48, 48, 48))
