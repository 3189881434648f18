"""From a CSV with gaps, dates and categories to a model, and to its predictions in Parquet.

    python examples/tabular.py FOLDER

It first writes the CSV, of made-up bicycle rentals, into the folder. Needs pyarrow.
"""

import csv
import datetime
import math
import random
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import torch

import treetorch as tt

DEMAND = {"harbour": 60, "market": 35, "park": 20, "": 40}  # some rows lack their station
NUMBERS = ["degrees", "docks", "rain"]


def write_csv(file):
    rng = random.Random(0)
    with open(file, "w", newline="") as opened:
        rows = csv.writer(opened)
        rows.writerow(["day", "station", *NUMBERS, "rentals"])
        for _ in range(4000):
            day = datetime.date(2024, 1, 1) + datetime.timedelta(rng.randrange(366))
            station, docks, rain = rng.choice([*DEMAND]), rng.randrange(10, 30), rng.random() < 0.3
            degrees = round(12 - 10 * math.cos(day.month / 2) + rng.gauss(0, 2), 1)
            rentals = (DEMAND[station] + degrees + docks) * (0.6 if rain else 1)
            rentals *= 1.4 if day.weekday() >= 5 else 1
            known = [value if rng.random() > 0.05 else "" for value in (degrees, docks, rain)]
            rows.writerow([day, station, *known, round(rentals + rng.gauss(0, 2))])


class Model(torch.nn.Module):
    def __init__(self, x, stations):
        super().__init__()
        self.mean, self.scale = x.nanmean(0), x.nan_to_num().std(0)
        self.codes = {name: code for code, name in enumerate(dict.fromkeys(stations))}
        self.stations, self.days = (
            torch.nn.Embedding(len(self.codes), 64),
            torch.nn.Embedding(7, 64),
        )
        self.numbers, self.head = torch.nn.Linear(2 * x.shape[1], 64), torch.nn.Linear(64, 1)

    def forward(self, batch):
        # A gap is NaN in the matrix, and None in a column. The model is told where they are.
        x = ((batch["x"] - self.mean) / self.scale).float()
        hidden = self.numbers(torch.cat([x.nan_to_num(), x.isnan()], 1))
        hidden = hidden + self.stations(torch.tensor([self.codes[s] for s in batch["station"]]))
        hidden = hidden + self.days(torch.tensor([day.weekday() for day in batch["day"]]))
        return 50 * self.head(hidden.relu())[:, 0]


def main(folder):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    write_csv(folder / "rentals.csv")
    options = pyarrow.csv.ConvertOptions(strings_can_be_null=True, auto_dict_encode=True)
    table = pyarrow.csv.read_csv(folder / "rentals.csv", convert_options=options)
    data = tt.from_table(table, stack={"x": NUMBERS})
    is_held_out = torch.tensor([day.day > 24 for day in data["day"]])
    train = tt.index(data, ~is_held_out)

    torch.manual_seed(0)
    model = Model(train["x"], train["station"])
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    loader = tt.BatchLoader(train, 64, shuffle=True)
    for _ in range(15):
        for batch in loader:
            torch.nn.functional.l1_loss(model(batch), batch["rentals"].float()).backward()
            optimizer.step()
            optimizer.zero_grad()

    loader = tt.BatchLoader(data, 512)
    with torch.no_grad():
        predicted = loader.collect(model(batch) for batch in loader)
    for name, guess in {"mean": train["rentals"].double().mean(), "model": predicted}.items():
        print(f"error of the {name}: {(guess - data['rentals'])[is_held_out].abs().mean():.1f}")

    # With a schema, the columns keep the types that they had, and their gaps.
    kept = table.select(["day", "station", "docks"])
    schema = kept.schema.append(pa.field("predicted", pa.float32()))
    result = tt.to_table({**tt.from_table(kept), "predicted": predicted}, schema=schema)
    pq.write_table(result, folder / "predictions.parquet")


if __name__ == "__main__":
    main(sys.argv[1])
