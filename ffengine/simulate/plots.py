"""Pictures of runs and scans."""

from __future__ import annotations

import io
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

MOST_SPECIES = 8
_PANELS = {
    "temperature_K": "Temperature (K)",
    "potential_eV": "Potential energy\nchange (eV)",
    "conserved_eV": "Conserved energy\nchange (eV)",
    "pressure_bar": "Pressure (bar)",
    "density_g_cm3": "Density (g/cm³)",
}


def png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110, metadata={"Software": None})
    return buffer.getvalue()


def run_figure(log: Mapping[str, np.ndarray], species: Mapping[str, np.ndarray]) -> Figure:
    shown = [name for name in _PANELS if name in log and (name != "density_g_cm3" or np.ptp(log[name]) > 0)]
    reacted = any(np.ptp(counts) for counts in species.values())
    figure = Figure(figsize=(8, 1.7 * (len(shown) + reacted) + 0.5))
    panels = figure.subplots(len(shown) + reacted, sharex=True, gridspec_kw={"left": 0.15, "right": 0.85, "top": 0.97})
    picoseconds = log["time_fs"] / 1000
    for panel, name in zip(panels, shown, strict=False):
        panel.plot(picoseconds, log[name] - log[name][0] * name.endswith("_eV"), linewidth=1, color="#2b6cb0")
        panel.set_ylabel(_PANELS[name])
    if reacted:
        for formula in sorted(species, key=lambda formula: -species[formula].max())[:MOST_SPECIES]:
            panels[-1].plot(picoseconds, species[formula], linewidth=1, label=formula)
        panels[-1].set_ylabel("Molecules")
        panels[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=8)
    panels[-1].set_xlabel("Time (ps)")
    return figure


def profile_figure(label: str, values: np.ndarray, profiles: Mapping[str, np.ndarray], unit: str) -> Figure:
    figure, order = Figure(figsize=(5.2, 3.3)), np.argsort(values)
    panel = figure.subplots(gridspec_kw={"left": 0.13, "right": 0.97, "top": 0.96, "bottom": 0.15})
    for name, energies in profiles.items():
        panel.plot(values[order], energies[order], ".-", linewidth=1, label=name)
    panel.set(xlabel=label, ylabel=f"Energy ({unit})")
    if len(profiles) > 1:
        panel.legend(frameon=False, fontsize=8)
    return figure
