"""Figures 2 to 8 of Aquino et al. 2019, doi 10.1186/s13634-019-0652-2.

The paper's table of settings is not available, so each algorithm gets the best point of a grid.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steadytap import Filter, FilterConfig
from steadytap.analysis.scoring import wsnr_db
from steadytap.arrays import Doubles
from steadytap.simulation import System, paper_system

STEPS = (1e-4, 2e-4, 4e-4, 8e-4, 16e-4, 32e-4, 64e-4, 128e-4)
WIDTHS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
ALPHAS = (1.1, 1.3, 1.5, 1.7, 1.9, 2.0)
GSNRS_DB = (5.0, 10.0, 15.0, 20.0, 25.0, 30.0)
_CURVE_STRIDE = 50
_DEFAULT = "Steadytap default, untuned"
# Each contender's fixed settings, and the widths that its grid has.
_CONTENDERS: dict[str, tuple[dict[str, Any], Sequence[float | None]]] = {
    "CLMS": ({"algorithm": "clms"}, (None,)),
    **{f"MCCC, width {width}": ({"algorithm": "mccc"}, (width,)) for width in (2, 10, 100)},
    "AMCCC": ({"algorithm": "amccc"}, WIDTHS),
    "SMCCC": ({"algorithm": "smccc"}, WIDTHS),
    "CVKW": ({"algorithm": "mccc-cvkw", "update": "gradient"}, WIDTHS),
}
ROUNDS = sum(len(widths) * len(STEPS) for _, widths in _CONTENDERS.values()) + (len(_CONTENDERS) + 1) * (
    1 + len(ALPHAS) + len(GSNRS_DB)
)


@dataclass(frozen=True)
class _Experiment:
    trials: int
    advance: Callable[[], object]

    def systems(self, seed: int, alpha: float = 1.5, gsnr_db: float = 20.0) -> list[System]:
        rng = np.random.default_rng(seed)
        return [paper_system(rng, alpha, gsnr_db) for _ in range(self.trials)]

    def curve(self, config: FilterConfig, systems: list[System], stride: int = 2500) -> Doubles:
        """WSNR after each `stride` samples, averaged in dB."""
        values = []
        for system in systems:
            adaptive = Filter(config)
            for start in range(0, len(system.x), stride):
                adaptive.process(system.x[start : start + stride], system.d[start : start + stride])
                values.append(wsnr_db(adaptive.impulse_response, system.impulse_response))
        self.advance()
        return np.asarray(np.reshape(values, (len(systems), -1)).mean(axis=0))

    def final(self, config: FilterConfig, systems: list[System]) -> float:
        return float(self.curve(config, systems)[-1])


def _draw_lines(axes: Axes, x: Sequence[float] | Doubles, lines: dict[str, Any], **labels: str) -> None:
    for name, values in lines.items():
        axes.plot(
            x,
            values,
            label=name,
            **({"color": "black", "linewidth": 2} if name == _DEFAULT else {"linewidth": 1.2}),
        )
    axes.set(**labels)
    axes.grid(alpha=0.3)


def _draw_grids(folder: Path, grids: dict[str, Doubles], default_db: float) -> None:
    figure = Figure(figsize=(15, 4.4), layout="constrained")
    for number, (axes, name) in enumerate(zip(figure.subplots(1, 3), ("AMCCC", "SMCCC", "CVKW"), strict=True), 6):
        image = axes.imshow(grids[name], origin="lower", aspect="auto", vmin=20, vmax=46)
        for (row, column), value in np.ndenumerate(grids[name]):
            axes.text(
                column,
                row,
                f"{value:.0f}",
                ha="center",
                va="center",
                color="black" if value > 36 else "white",
            )
        axes.set(title=f"Figure {number}: {name}", xlabel="Step size", ylabel="Kernel width parameter")
        axes.set_xticks(range(len(STEPS)), [f"{step:g}" for step in STEPS], fontsize=8)
        axes.set_yticks(range(len(WIDTHS)), [f"{width:g}" for width in WIDTHS])
    figure.colorbar(image, label=f"WSNR (dB); the untuned default gets {default_db:.1f}")
    figure.savefig(folder / "correntropy-figures-6-8.png", dpi=80)


def reproduce(folder: Path, trials: int, advance: Callable[[], object]) -> dict[str, Any]:
    experiment = _Experiment(trials, advance)
    tuning, configs, grids = experiment.systems(seed=0), {}, {}
    for name, (settings, widths) in _CONTENDERS.items():
        points = [
            FilterConfig(taps=2, step_size=step, kernel_width=width, **settings) for width in widths for step in STEPS
        ]
        grids[name] = np.reshape([experiment.final(point, tuning) for point in points], (len(widths), -1))
        configs[name] = points[int(np.argmax(grids[name]))]
    configs[_DEFAULT] = FilterConfig(taps=2)

    def sweep(systems: list[System]) -> list[float]:
        return [experiment.final(config, systems) for config in configs.values()]

    fresh = experiment.systems(seed=1)
    curves = {name: experiment.curve(config, fresh, _CURVE_STRIDE) for name, config in configs.items()}
    by_alpha = dict(
        zip(
            configs,
            np.transpose([sweep(experiment.systems(1, alpha=alpha)) for alpha in ALPHAS]),
            strict=True,
        )
    )
    by_gsnr = dict(
        zip(
            configs,
            np.transpose([sweep(experiment.systems(1, gsnr_db=gsnr)) for gsnr in GSNRS_DB]),
            strict=True,
        )
    )
    widths_seen = {
        name: Filter(configs[name]).process(fresh[0].x, fresh[0].d).kernel_width
        for name in ("AMCCC", "SMCCC", "CVKW", _DEFAULT)
    }

    figure, samples = Figure(figsize=(13, 9), layout="constrained"), np.arange(1.0, 2501)
    (learning, width), (alpha_axes, gsnr_axes) = figure.subplots(2, 2)
    _draw_lines(
        learning,
        samples[_CURVE_STRIDE - 1 :: _CURVE_STRIDE],
        curves,
        title="Figure 2: alpha 1.5, GSNR 20 dB",
        xlabel="Sample",
        ylabel="WSNR (dB)",
    )
    _draw_lines(
        width,
        samples,
        widths_seen,
        title="Figure 3: one trial",
        xlabel="Sample",
        ylabel="Kernel width (units of d)",
        yscale="log",
    )
    _draw_lines(alpha_axes, ALPHAS, by_alpha, title="Figure 4: GSNR 20 dB", xlabel="alpha", ylabel="WSNR (dB)")
    _draw_lines(gsnr_axes, GSNRS_DB, by_gsnr, title="Figure 5: alpha 1.5", xlabel="GSNR (dB)", ylabel="WSNR (dB)")
    learning.legend()
    width.legend()
    figure.savefig(folder / "correntropy-figures-2-5.png", dpi=80)
    _draw_grids(folder, grids, float(curves[_DEFAULT][-1]))
    return {
        name: {
            "step_size": config.step_size,
            "kernel_width": config.kernel_width,
            "wsnr_db": float(curves[name][-1]),
            "samples_to_30_db": int(np.argmax(curves[name] >= 30) + 1) * _CURVE_STRIDE
            if curves[name].max() >= 30
            else None,
            "by_alpha": dict(zip(map(str, ALPHAS), by_alpha[name].tolist(), strict=True)),
            "by_gsnr_db": dict(zip(map(str, GSNRS_DB), by_gsnr[name].tolist(), strict=True)),
        }
        for name, config in configs.items()
    }
