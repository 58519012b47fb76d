"""Saves a cloud's last good catalog in `state_dir`, and reads it back."""

import json
import os
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from nodemanager.model.catalog import Catalog, CatalogRow


class _Saved(BaseModel):
    """The file's content."""

    model_config = ConfigDict(allow_inf_nan=False)

    place: str
    """The region that the catalog is of, as `CloudSettings.place` names it."""
    price_source: str
    bundled: bool
    missing_since: dict[str, float]
    rows: list[CatalogRow]


def read(path: Path, place: str) -> Catalog | None:
    """Return the saved catalog, or None if there is none, it is damaged, or it is another region's."""
    try:
        saved = _Saved.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        return None
    prices = [price for row in saved.rows for price in (row.price, row.spot_price) if price is not None]
    if saved.place != place or min(prices, default=0) <= 0:
        return None
    return Catalog(saved.rows, saved.price_source, saved.bundled, missing_since=saved.missing_since)


def write(path: Path, place: str, catalog: Catalog) -> None:
    """Replace the file in one step, so that no reader and no crash finds half of it. Raises OSError."""
    content = {
        "place": place,
        "price_source": catalog.price_source,
        "bundled": catalog.bundled,
        "missing_since": dict(catalog.missing_since),
        "rows": [row._asdict() for row in catalog.rows],
    }
    draft = path.with_name(f"{path.name}.new")
    with draft.open("w", encoding="utf-8") as file:
        json.dump(content, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
