"""The report of a fit: one HTML page with its pictures inside."""

from __future__ import annotations

import base64
import io
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ffengine.fitting.result import FitResult
from ffengine.fitting.scoring import Errors
from ffengine.fitting.targets import TARGETS

MOST_POINTS, WORST_FRAMES = 6000, 10
_COLOURS = {"training": "#2b6cb0", "validation": "#dd6b20"}


def render(result: FitResult) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    return template.render(
        result=result,
        metrics=result.metrics,
        changes=result.changes,
        dataset=result.after["training"].dataset,
        parity=_embedded(parity_figure(result)),
        history=_embedded(_history_figure(result)),
        worst=_worst_frames(result),
        targets={label: TARGETS[label] for label in result.after["training"].labels},
        refusals=list(dict.fromkeys(result.optimizer.refusals))[:5],
    )


def _embedded(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def parity_figure(result: FitResult) -> Figure:
    labels = list(result.after["training"].labels)
    figure = Figure(figsize=(8, 3.7 * len(labels)), layout="constrained")
    for label, panels in zip(
        labels, figure.subplots(len(labels), 2, squeeze=False, sharex="row", sharey="row"), strict=True
    ):
        for panel, (title, errors) in zip(
            panels, {"Before": result.before, "After": result.after}.items(), strict=True
        ):
            _parity_panel(panel, label, errors)
            panel.set_title(title)
        panels[0].set_ylabel(f"Model ({TARGETS[label].unit})")
    return figure


def _parity_panel(panel: Axes, label: str, errors: dict[str, Errors]) -> None:
    for part, each in errors.items():
        if label not in each.labels:
            continue
        reference, error, _, frame = each.labels[label]
        if label == "energy":
            reference = reference - _lowest_of_formula(errors)[frame]
        shown = np.random.default_rng(0).permutation(len(error))[:MOST_POINTS]
        legend = f"{part}, RMSE {np.sqrt(np.mean(error**2)):.3g}"
        panel.plot(
            reference[shown], (reference + error)[shown], ".", ms=3, alpha=0.5, color=_COLOURS[part], label=legend
        )
    panel.axline((0, 0), slope=1, color="0.3", linewidth=0.7)
    panel.legend(loc="upper left", frameon=False, markerscale=3, fontsize=9)
    what = "energy above the lowest of its formula" if label == "energy" else label
    panel.set_xlabel(f"Reference {what} ({TARGETS[label].unit})", fontsize=9)


def _lowest_of_formula(errors: dict[str, Errors]) -> np.ndarray:
    """For each frame, the lowest reference energy among frames of the same atoms."""
    dataset = errors["training"].dataset
    lowest: dict[bytes, float] = {}
    formulas = [np.sort(frame.atoms.numbers).tobytes() for frame in dataset]
    for formula, frame in zip(formulas, dataset, strict=True):
        if "energy" in frame.labels:
            lowest[formula] = min(lowest.get(formula, np.inf), frame.labels["energy"].item())
    return np.array([lowest.get(formula, 0.0) for formula in formulas])


def _history_figure(result: FitResult) -> Figure:
    figure = Figure(figsize=(8, 2.6), layout="constrained")
    panel = figure.subplots()
    seconds, losses, _ = zip(*result.history, strict=True)
    panel.semilogy(seconds, np.maximum(losses, 1e-16), ".-", color=_COLOURS["training"])
    panel.set(xlabel="Time (s)", ylabel="Training loss")
    return figure


def _worst_frames(result: FitResult) -> list[dict[str, Any]]:
    """By their own loss, so that training and validation frames rank together."""
    ranked = [
        (losses[frame] * len(errors.frames), losses[frame] / max(losses.sum(), 1e-300), part, errors, frame)
        for part, errors in result.after.items()
        for losses in [errors.loss_by_frame()]
        for frame in errors.frames
    ]
    rows = []
    for _, share, part, errors, frame in sorted(ranked, key=lambda row: -row[0])[:WORST_FRAMES]:
        own = {label: x.error[x.frame == frame] for label, x in errors.labels.items()}
        rmse = {label: np.sqrt(np.mean(error**2)) for label, error in own.items() if len(error)}
        rows.append({"frame": errors.dataset[frame], "part": part, "share": share, "rmse": rmse})
    return rows
