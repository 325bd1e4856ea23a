"""The metric and the matter of a star on a Cartesian grid, as an evolution code starts from them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from ...core import AbstractResult, InputError, Status, as_float, is_traced, nan_where, placeholder, quantity
from ...core.arguments import bounded, require_count, require_single
from ...core.devices.memory import require_memory
from ...core.plots import checked_axes
from ..abstract_star import AbstractStar
from ..eos.base import any_table_length
from ..interpolation import CUBIC_SLAB_POINTS, in_slabs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIELDS = 28  # of the result
_MARGIN = 1.5  # the default half-width, over the star's coordinate radius


class InitialData(AbstractResult):
    """A slice of ds² = −N²dt² + γᵢⱼ(dxⁱ + βⁱdt)(dxʲ + βʲdt) and its fluid, in units of G = c = M☉ = 1.

    The last three axes of each field are x, y and z. The star turns about z, and the slice is maximal.

    Attributes:
        x, y, z: The coordinates of the nodes.
        lapse: N.
        shift: βⁱ.
        spatial_metric: γᵢⱼ.
        extrinsic_curvature: Kᵢⱼ = −(∂ₜγᵢⱼ − Dᵢβⱼ − Dⱼβᵢ)/2N.
        density: Of rest mass. It is zero outside the star: there is no atmosphere.
        energy_density: e = ρ(1 + ε).
        pressure: P.
        velocity: vⁱ = (uⁱ/uᵗ + βⁱ)/N, as a normal observer sees it. It is zero outside the star.
        mass, baryon_mass: Those of the star.
    """

    x: Float[Array, " x"] = quantity(axes="x", unit="Msun")
    y: Float[Array, " y"] = quantity(axes="y", unit="Msun")
    z: Float[Array, " z"] = quantity(axes="z", unit="Msun")
    lapse: Float[Array, "x y z"] = quantity(axes="x y z", unit="1")
    shift: Float[Array, "3 x y z"] = quantity(axes="i x y z", unit="1")
    spatial_metric: Float[Array, "3 3 x y z"] = quantity(axes="i j x y z", unit="1")
    extrinsic_curvature: Float[Array, "3 3 x y z"] = quantity(axes="i j x y z", unit="Msun^-1")
    density: Float[Array, "x y z"] = quantity(axes="x y z", unit="Msun^-2")
    energy_density: Float[Array, "x y z"] = quantity(axes="x y z", unit="Msun^-2")
    pressure: Float[Array, "x y z"] = quantity(axes="x y z", unit="Msun^-2")
    velocity: Float[Array, "3 x y z"] = quantity(axes="i x y z", unit="1")
    mass: Float[Array, ""] = quantity(unit="Msun")
    baryon_mass: Float[Array, ""] = quantity(unit="Msun")
    status: Int[Array, ""]

    advice: ClassVar = dict.fromkeys(Status, "The star has failed: see its message.")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The density and the contours of the lapse, in the plane of the grid that is nearest to y = 0.

        Args:
            ax: Where to draw. The default is a new figure.
        """
        ax, plane = checked_axes(self, ax), np.abs(self.y).argmin()
        density, lapse = (np.asarray(field)[:, plane].T for field in (self.density, self.lapse))
        mesh = ax.pcolormesh(self.x, self.z, np.ma.masked_equal(density, 0), vmin=0, rasterized=True)
        ax.figure.colorbar(mesh, ax=ax, label="rest-mass density")
        if min(lapse.shape) > 1:
            ax.clabel(ax.contour(self.x, self.z, lapse, colors="gray", linewidths=0.8))
        ax.set(xlabel="x", ylabel="z", title="contours of the lapse", aspect="equal")
        return ax

    def __repr__(self) -> str:
        if text := placeholder(self):
            return text
        lines = map(np.asarray, (self.x, self.y, self.z))
        box = ", ".join(
            f"{name} from {line[0]:.6g} to {line[-1]:.6g}" for name, line in zip("xyz", lines, strict=True)
        )
        return (
            f"Initial data on {' x '.join(map(str, self.lapse.shape))} nodes\n  {box}\n"
            f"  mass {float(self.mass):.6g} M☉, baryon mass {float(self.baryon_mass):.6g} M☉\n"
            f"  lapse down to {np.asarray(self.lapse).min():.6g}, "
            f"density up to {np.asarray(self.density).max():.6g}"
        )


def initial_data(
    star: AbstractStar,
    points: int = 65,
    half_width: ArrayLike | None = None,
    *,
    coordinates: Sequence[ArrayLike] | None = None,
) -> InitialData:
    """The metric and the matter of a static or rotating star on a Cartesian grid. `diffphys.save` writes it.

    Args:
        star: One star.
        points: Nodes on each axis of a cube around the star.
        half_width: Of that cube. The default is 1.5 coordinate radii.
        coordinates: Instead of a cube, three lists of x, y and z, such as your code's cell centres.
    """
    if not isinstance(star, AbstractStar):
        raise InputError(f"initial_data takes a Star or a RotatingStar, not a {type(star).__name__}.")
    if star.status.ndim:
        raise InputError("initial_data takes one star, not a batch: use jax.vmap.")
    star.check()
    if coordinates is None:
        half_width = (
            _MARGIN * star.coordinate_radius if half_width is None else bounded("half_width", half_width)
        )
        require_single("half_width", half_width)
        coordinates = 3 * [half_width * np.linspace(-1, 1, require_count("points", points, 2, 4097))]
    elif half_width is not None:
        raise InputError("Give half_width or coordinates, not both.")
    lines = _lines(coordinates)
    nodes = lines[0].size * lines[1].size * lines[2].size
    require_memory(f"Initial data on {nodes} nodes", _FIELDS * 8 * nodes, "take fewer", star.mass)
    return _sampled(star, *lines)


def _lines(coordinates: Sequence[ArrayLike]) -> list[Array]:
    if not hasattr(coordinates, "__len__") or len(coordinates) != 3:
        raise InputError("coordinates must be three lists of numbers, for x, y and z.")
    lines = [jnp.atleast_1d(as_float(name, line)) for name, line in zip("xyz", coordinates, strict=True)]
    for name, line in zip("xyz", lines, strict=True):
        if (
            not line.size
            or line.size != max(line.shape)
            or not (is_traced(line) or np.isfinite(np.asarray(line)).all())
        ):
            raise InputError(
                f"The coordinates {name} must be one list of finite numbers, but have shape {line.shape}."
            )
    return [line.ravel() for line in lines]


@any_table_length
@jax.jit
def _sampled(star: AbstractStar, *lines: Array) -> InitialData:
    geometry, flow, matter = star.geometry_field(), star.flow_field(), star.eos.barotrope()

    def at(*point: Array) -> tuple:
        def dragging(point: list[Array]) -> tuple:
            return (found := geometry(*point)).dragging.sum(), found

        slopes, found = jax.grad(dragging, has_aux=True)(jnp.broadcast_arrays(*point))
        h, _, boost, turning = flow(*point)
        return found, slopes, matter.state(h), jnp.where(h > 0, turning / (found.azimuthal * (1 + boost)), 0)

    x, y, z = jnp.ix_(*lines)
    (meridional, azimuthal, lapse, dragging), slopes, state, speed = in_slabs(at, x, y, z, CUBIC_SLAB_POINTS)
    turn, cylinder_sq = jnp.stack(jnp.broadcast_arrays(-y, x, 0 * z)), x**2 + y**2
    along = turn[:, None] * turn / jnp.where(cylinder_sq == 0, 1, cylinder_sq)
    shear = turn[:, None] * jnp.stack(slopes)
    fields = {
        "lapse": lapse,
        "shift": -dragging * turn,
        "spatial_metric": meridional * np.eye(3)[..., None, None, None] + (azimuthal - meridional) * along,
        "extrinsic_curvature": -azimuthal / (2 * lapse) * (shear + shear.swapaxes(0, 1)),
        "velocity": speed * turn,
        "mass": star.mass,
        "baryon_mass": star.baryon_mass,
    }
    return InitialData(*lines, **nan_where(~star.ok, fields | state._asdict()), status=star.status)
