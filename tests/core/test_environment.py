import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np


def test_batched_reductions_are_right():
    """JAX 0.10.2 gets thousands of these wrong on a CPU, which is why that release is excluded."""
    rng = np.random.default_rng(0)
    matrix, vectors = rng.normal(size=(3, 3)), rng.normal(size=(20001, 3))
    squares = jax.jit(jax.vmap(lambda v: jnp.sum((matrix @ v) ** 2)))(vectors)
    np.testing.assert_allclose(squares, ((vectors @ matrix.T) ** 2).sum(1), rtol=1e-11)


def test_import_enables_float64_and_loads_no_plotting_or_parser():
    script = (
        "import sys, jax, diffphys.tracking, diffphys.nlse;"
        "print(jax.numpy.ones(1).dtype, *{'matplotlib', 'lark', 'typer', 'optax', 'tqdm'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["float64"]
