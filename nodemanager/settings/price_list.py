"""Reads the rows of a public price list as sizes, in its own units, and says what it left out."""

import re
from collections import defaultdict

from pydantic import ValidationError

from nodemanager.files.tables import Row, Table
from nodemanager.files.text import quoted
from nodemanager.model.wording import some_of
from nodemanager.settings.price_columns import hours_in, letters, memory_unit
from nodemanager.settings.schema import Size

_WANTED = {
    "termtype": "ondemand",
    "marketoption": "ondemand",
    "operatingsystem": "linux",
    "os": "linux",
    "tenancy": "shared",
    "preinstalledsw": "na",
    "capacitystatus": "used",
}
"""For lists with a row for each way to buy a size, how the cells of the wanted row begin."""
_FIGURE = re.compile(r"(\D{0,4}?)\s*(\d(?:[\d.,' \u00a0\u202f]*\d)?(?:[eE]-\d+)?)\s*(\D.*)?", re.DOTALL)
"""A cell's number, with what comes before and after it."""
_CURRENCIES = {"$": "USD", "usd": "USD", "€": "EUR", "eur": "EUR", "£": "GBP", "gbp": "GBP"}
_NONE = ("", "-", "na", "n/a", "none", "no", "false", "nan")
_ARM = re.compile(r"graviton|ampere|axion|cobalt|\barm|aarch64", re.IGNORECASE)
_FEWEST_MIB_PER_CPU = 128
"""No VM has fewer MiB for each CPU than this, nor as many GiB, so it tells the unit of a bare number."""


class PriceList:
    """Reads the rows of one list, and keeps what there is to say about them."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._titles = {name: table.titles[index] for name, index in table.columns.items()}
        prices = [title for name, title in self._titles.items() if name.split()[0] == "price"]
        if len(prices) > 1:
            raise table.error(f"columns {some_of(prices)} could each be the price; keep one")
        words = list(enumerate(map(letters, table.titles)))
        self._filters = {index: _WANTED[word] for index, word in words if word in _WANTED}
        self._processors = [index for index, word in words if re.search("arch|processor", word)]
        self._remarks: dict[str, dict[str, None]] = defaultdict(dict)
        """The names of the sizes that each remark is about."""
        self.currencies: set[str] = set()

    @property
    def remarks(self) -> list[str]:
        remarks = [f"{remark}: {some_of(list(names))}" for remark, names in self._remarks.items()]
        if "gpus" not in self._titles:
            unread = [title for title in self._table.titles if re.search("gpu|accelerator", title)]
            remarks += [f"column {quoted(title)} is not read; count GPUs in `gpus`" for title in unread[:1]]
        return remarks

    def size(self, row: Row) -> Size | None:
        """Return the row's size, or None if it is not one that can be bought."""
        if not all(letters(row.cells[index]).startswith(start) for index, start in self._filters.items()):
            return None
        name = row.text("name") or f"line {row.line}"
        price = self._price(row, "price")
        if not price or not row.text("name"):
            self._remarks["left out, for want of a price or a name"][name] = None
            return None
        cpus, gpus = self._count(row, "cpus"), self._count(row, "gpus")
        if not cpus or not cpus.is_integer() or not gpus.is_integer():
            self._remarks["left out, for want of whole CPUs or GPUs"][name] = None
            return None
        if any(_ARM.search(row.cells[index]) for index in self._processors):
            self._remarks["these have Arm CPUs, so remove them unless the image is for Arm"][name] = None
        cores = self._count(row, "cores")
        try:
            return Size(
                cpus=int(cpus),
                cores=int(cores) if cores.is_integer() and cores and cpus % cores == 0 else None,
                sockets=row.integer("sockets", 0) or None,
                memory=self._memory(row, cpus),
                gpus=int(gpus),
                gpu_type=_gpu_type(row.text("gpu_type")) if gpus else None,
                scratch=row.mib("scratch_gb", 0, unit="GB"),
                price=price,
                spot_price=self._price(row, "spot_price"),
                interruptions=row.text("interruptions").replace(",", ".") or None,
                features=tuple(row.text("features").replace(",", " ").split()),
            )
        except ValidationError:
            self._remarks["left out, since no node can be made of their figures"][name] = None
            return None

    def _count(self, row: Row, column: str) -> float:
        """Return the number in a cell such as `2 vCPUs` or `8 x A100`, or 0 if there is none."""

        def count(text: str) -> float:
            if fraction := re.match(r"(\d{1,3})/([1-9]\d?)\b", text):
                return int(fraction[1]) / int(fraction[2])
            if text.lower() in (*_NONE, "shared"):
                return 0.0
            found = _FIGURE.fullmatch(text)
            return row.header.numbers.number(found[2] if found and not found[1] else text)

        return row.parse(column, count, 0.0)

    def _memory(self, row: Row, cpus: float) -> int:
        def mib(text: str) -> int:
            unit = memory_unit(self._titles["memory_mib"])
            if not unit and text[-1].isdigit():
                unit = "MiB" if row.header.numbers.number(text) >= _FEWEST_MIB_PER_CPU * cpus else "GiB"
            return row.header.numbers.mib(text, unit or "MiB")

        return row.parse("memory_mib", mib)

    def _price(self, row: Row, column: str) -> float | None:
        """Return the price for an hour, or None for a cell such as `unavailable`."""

        def price(text: str) -> float:
            if not (found := _FIGURE.fullmatch(text)) or "-" in found[1] or re.search(r"\d", found[3] or ""):
                raise ValueError("write one price, such as 0.25 or $0.25 hourly")
            title = self._titles[column]
            words = re.findall(r"[$€£]|[a-z]+", f"{text} {title}".lower())
            stated = {_CURRENCIES[word] for word in words if word in _CURRENCIES}
            self.currencies |= {row.text("currency").upper()} if row.text("currency") else stated
            hours = hours_in(found[3] or "") or hours_in(title) or hours_in(row.text("unit")) or 1
            return row.header.numbers.number(found[2]) / hours

        return row.parse(column, price) or None if re.search(r"\d", row.text(column)) else None


def _gpu_type(model: str) -> str | None:
    """Return a GPU's model as a GRES type: `a100` for `NVIDIA Tesla A100 80GB`."""
    return next((word for word in re.findall(r"[a-z0-9]+", model.lower()) if not word.isalpha()), None)
