"""Writes rentals.csv: made-up bicycle rentals, with the faults that such exports have."""

import csv
import random
from datetime import datetime, timedelta
from pathlib import Path

ROWS = 4000
SURCHARGES = {"Harbour": 0.0, "Old Town": 0.5, "Station, East": 0.0, "University": -0.5, "Zoo": 1.0}


def rental(number: int, chance: random.Random) -> list[object]:
    start = datetime(2024, 4, 1) + timedelta(seconds=int(chance.random() * 91 * 86400))
    is_late = start >= datetime(2024, 6, 24)  # a station that opens in the last week
    station = "Airport" if is_late and chance.random() < 0.1 else chance.choice([*SURCHARGES])
    bike = "electric" if chance.random() < 0.35 else "classic"
    km = chance.lognormvariate(1, 0.6)
    minutes = km * chance.uniform(3, 7) + chance.expovariate(1 / 6)
    price = 1 + 0.12 * minutes + 0.2 * km + 2 * (bike == "electric") + SURCHARGES.get(station, 1.5)
    price += chance.gauss(0, 0.4)
    end = start + timedelta(seconds=int(60 * minutes))
    if chance.random() < 0.01:  # a clock that was reset
        end -= timedelta(days=1)
    return [
        number,
        start,
        "" if chance.random() < 0.02 else end,
        chance.choice([station] * 8 + [station.upper(), station + " "]),
        bike,
        chance.choice([f"{km:.2f}"] * 47 + ["", "?", "-1"]),
        "" if chance.random() < 0.01 else f"{price:.2f}",
    ]


if __name__ == "__main__":
    chance = random.Random(1)
    rows = [rental(number, chance) for number in range(ROWS)]
    with Path("rentals.csv").open("w", encoding="utf-8", newline="") as file:
        header = ["id", "started", "ended", "station", "bike", "distance km", "price"]
        csv.writer(file).writerows([header, *rows, *rows[:40]])  # some rows come twice
