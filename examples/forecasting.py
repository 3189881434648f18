"""Forecast the next week of several shops' sales from their last four, over windows of a table."""

import torch
from torch import nn

import treetorch as tt

PAST, FUTURE, DAYS, HELD_OUT_FROM = 28, 7, 400, 330


def sales_table(shops=12):
    """Made up, and sorted by shop and day. Each shop opens on its own day, and has its own week."""
    series = []
    for shop in range(shops):
        days = torch.arange(20 * shop, DAYS)
        sales = 10 + shop + 3 * torch.randn(7)[days % 7] + 0.5 * torch.randn(len(days))
        series.append({"shop": [f"shop {shop}"] * len(days), "day": days, "sales": sales})
    return tt.cat(series)


def loader_of(table, rows, shuffle):
    """No window holds two shops, or a day outside `rows`."""
    shops = tt.index(table["shop"], rows)
    windows = tt.data.Windows(tt.data.Subset(table, rows), PAST + FUTURE, groups=shops)
    return tt.BatchLoader(windows, 64, shuffle=shuffle)


def errors_of(model, batch):
    past, future = tt.split(batch, [PAST, FUTURE], dim=1)
    level = past["sales"].mean(1, keepdim=True)
    forecasts = {"model": model(past["sales"] - level) + level, "mean of the past": level}
    return {name: (sales - future["sales"]).abs() for name, sales in forecasts.items()}


def main():
    torch.manual_seed(0)
    table = sales_table()
    training = loader_of(table, table["day"] < HELD_OUT_FROM, shuffle=True)
    held_out = loader_of(table, table["day"] >= HELD_OUT_FROM - PAST, shuffle=False)

    model = nn.Linear(PAST, FUTURE)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(5):
        for batch in training:
            errors_of(model, batch)["model"].mean().backward()
            optimizer.step()
            optimizer.zero_grad()

    errors = held_out.collect(errors_of(model, batch) for batch in held_out)
    for name, error in errors.items():
        print(f"error of the {name}: {error.mean():.2f}, over {len(error)} windows")


if __name__ == "__main__":
    main()
