"""Draws the trend and the seasons of the carbon dioxide at Mauna Loa, from 1958 to 2001.

The weekly series has gaps. It was measured by C. D. Keeling and T. P. Whorf, of the Scripps
Institution of Oceanography, and comes with statsmodels. Run `pip install '.[examples]'` first.
"""

import argparse

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
from statsmodels.datasets import co2

import baracuda_jax as bj

YEAR = 52  # weeks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture", nargs="?", default="co2.png", help="the file to write")
picture = parser.parse_args().picture


@jax.jit
def summarise(ppm):
    def over_a_year(x, op):
        return bj.rolling(x, op, YEAR, center=True, min_periods=40)

    trend = over_a_year(ppm, "mean")
    return trend, over_a_year(ppm, "min"), over_a_year(ppm, "max"), over_a_year(ppm - trend, "std")


series = co2.load_pandas().data["co2"]
ppm = jnp.asarray(series.to_numpy())
trend, low, high, swing = summarise(ppm)

in_pandas = series.rolling(YEAR, center=True, min_periods=40).mean().to_numpy()
print(f"{jnp.isnan(ppm).sum()} of {ppm.size} weeks are missing.")
print(
    f"The trend differs from that of pandas by at most {bj.nanmax(abs(trend - in_pandas)):.1e} ppm."
)
print(f"It rose by {bj.nanmean(trend[YEAR:] - trend[:-YEAR]):.2f} ppm a year.")

figure, (above, below) = plt.subplots(2, sharex=True, figsize=(9, 6), height_ratios=[3, 1])
above.fill_between(series.index, low, high, alpha=0.25, label="range over a year")
above.plot(series.index, ppm, linewidth=0.6, label="weekly reading")
above.plot(series.index, trend, label="mean over a year")
above.set(title="Carbon dioxide at Mauna Loa", ylabel="ppm")
above.legend()
below.plot(series.index, swing)
below.set(ylabel="seasonal std, ppm")
figure.savefig(picture, dpi=120)
print(f"Wrote {picture}")
