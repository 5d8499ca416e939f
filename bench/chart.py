"""Draws docs/images/speed.svg from the README's table of speeds: `python -m bench.chart`."""

import re
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]

# The work, and the first ratio and peer of the last column.
ROW = re.compile(r"^\| ([^|]+) \| [^|]+ \| ([\d.]+)x ([^,|]+)", re.MULTILINE)
works, ratios, peers = zip(*ROW.findall((ROOT / "README.md").read_text()), strict=True)

mpl.rcParams.update({"svg.hashsalt": "rlcore", "font.size": 9})
figure = Figure((8.4, 0.34 * len(works) + 0.6), layout="constrained")
axes = figure.subplots()
gains = [float(ratio) - 1 for ratio in ratios]
colors = ["#2b6cb0" if gain > 0 else "#c05621" for gain in gains]
bars = axes.barh(works, gains, 0.6, left=1, color=colors)
axes.bar_label(
    bars, [f"{r}x {peer.strip()}" for r, peer in zip(ratios, peers, strict=True)], padding=4
)
axes.set(xscale="log", xlim=(0.08, 1000), xlabel="times as fast, on a log scale")
axes.xaxis.set_major_formatter("{x:g}x")
axes.invert_yaxis()
axes.tick_params(which="both", length=0)
axes.spines[:].set_visible(False)
axes.axvline(1, color="black", linewidth=0.8)
figure.savefig(ROOT / "docs/images/speed.svg", metadata={"Date": None, "Creator": None})
