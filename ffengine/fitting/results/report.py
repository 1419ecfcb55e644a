"""The report of a fit: one HTML page with its pictures inside."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ffengine.fitting.results.result import FitResult
from ffengine.fitting.targets.residuals import Residuals
from ffengine.properties.check_result import LONG_SECTIONS

MOST_POINTS, WORST_FRAMES = 6000, 10
_COLOURS = {"training": "#2b6cb0", "validation": "#dd6b20"}


def render(result: FitResult) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    return template.render(
        result=result,
        metrics=result.metrics,
        changes=result.changes,
        items=list(dict.fromkeys(f"{errors.item}s" for errors in result.after.values())),
        long_sections=LONG_SECTIONS,
        parity=_embedded(parity_figure(result)),
        history=_embedded(_history_figure(result)),
        worst=_worst_frames(result),
        refusals=list(dict.fromkeys(result.optimizer.refusals))[:5],
    )


def _embedded(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def parity_figure(result: FitResult) -> Figure:
    units = {label: errors.unit(label) for errors in result.after.values() for label in errors.labels}
    labels = list(units)
    figure = Figure(figsize=(8, 3.7 * len(labels)), layout="constrained")
    for label, panels in zip(
        labels, figure.subplots(len(labels), 2, squeeze=False, sharex="row", sharey="row"), strict=True
    ):
        for panel, (title, errors) in zip(
            panels, {"Before": result.before, "After": result.after}.items(), strict=True
        ):
            _parity_panel(panel, label, errors)
            panel.set_title(title)
        panels[0].set_ylabel(f"Model ({units[label]})")
    return figure


def _parity_panel(panel: Axes, label: str, errors: Mapping[str, Residuals]) -> None:
    for part, each in errors.items():
        if label not in each.labels:
            continue
        (reference, what), error = each.for_plot(label), each.labels[label].error
        shown = np.random.default_rng(0).permutation(len(error))[:MOST_POINTS]
        style: dict[str, Any] = {
            "markersize": 3 if len(error) > 100 else 7,
            "alpha": 0.5,
            "color": _COLOURS.get(part, "#2f855a"),
        }
        panel.plot(
            reference[shown], (reference + error)[shown], ".", label=f"{part}, RMSE {each.rmse()[label]:.3g}", **style
        )
        panel.set_xlabel(f"Reference {what} ({each.unit(label)})", fontsize=9, parse_math=False)
    panel.axline((reference[0], reference[0]), slope=1, color="0.3", linewidth=0.7)
    for text in panel.legend(loc="upper left", frameon=False, fontsize=9).get_texts():
        text.set_parse_math(False)


def _history_figure(result: FitResult) -> Figure:
    figure = Figure(figsize=(8, 2.6), layout="constrained")
    panel = figure.subplots()
    seconds, losses, _ = zip(*result.history, strict=True)
    panel.semilogy(seconds, np.maximum(losses, 1e-16), ".-", color=_COLOURS["training"])
    panel.set(xlabel="Time (s)", ylabel="Loss")
    return figure


def _worst_frames(result: FitResult) -> list[dict[str, Any]]:
    """By their own loss, so that training and validation frames rank together."""
    ranked = [
        (losses[frame] * len(errors.frames), losses[frame] / max(losses.sum(), 1e-300), part, errors, frame)
        for part, errors in result.after.items()
        for losses in [errors.loss_by_frame()]
        for frame in errors.frames[np.argsort(-losses[errors.frames], kind="stable")[:WORST_FRAMES]]
    ]
    rows = []
    for _, share, part, errors, frame in sorted(ranked, key=lambda row: -row[0])[:WORST_FRAMES]:
        rmse = [
            f"{label} {np.sqrt(sums.squares[place] / sums.n_values[place]):.4g} {errors.unit(label)}"
            for label, sums in errors.sums().items()
            for place in np.flatnonzero(sums.item == frame)
        ]
        rows.append({"names": errors.identify(frame), "part": part, "share": share, "rmse": ", ".join(rmse)})
    return rows
