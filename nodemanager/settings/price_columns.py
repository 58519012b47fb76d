"""Recognises the columns of other people's price lists, such as `API Name`, `RAM (GB)` or `Monthly cost`."""

import re

OUR_COLUMNS = {"name", "cpus", "memory_mib"}
"""A header with these is that of our own catalog, whose other columns are read only by their exact names."""

_COUNT = r"(?:n|num|noof|numberof|guest|default)?(?:{})(?:count)?"
_SPELLINGS = {
    "name": (
        "apiname|armskuname",
        "(?:instance|machine|vm|server)(?:type|size|name|typename)",
        "name",
        "(?:flavou?r|size|sku|shape|plan)(?:name)?|instance|machine|slug",
        "type|model",
    ),
    "cpus": (_COUNT.format("vcpus?|vcpucores|vcores?|threads"), _COUNT.format("cpus?|cpucores")),
    "cores": (_COUNT.format("cores|physicalcores"),),
    "memory_mib": ("(?:instance|total)?(?:memory|mem|ram)(?:size)?(?:in)?(?:[mgt]i?b)?",),
    "gpus": (_COUNT.format("gpus?"), _COUNT.format("accelerators?")),
    "gpu_type": ("(?:gpu|accelerator)(?:type|model|name)",),
    "interruptions": ("interruptions",),
    "features": ("features",),
    "sockets": ("sockets",),
    "scratch_gb": ("scratchgb",),
    "unit": ("unit|unitofmeasure",),
    "currency": ("currency|currencycode",),
}
"""For each of our columns, patterns for the letters and digits of its name. An earlier pattern wins."""
_PRICE = re.compile(r"price|pricing|cost|ondemand|payasyougo|payg|hourly|monthly|perhour|usd|^eur|[$€£]")
_SPOT = re.compile(r"spot|preemptible")
_OTHER_PRICE = re.compile(
    r"win|mswin|rhel|redhat|sles|suse|ubuntupro|sql|reserv|saving|commit|cud|sud|dedicated|emr|ebs|[13]y|"
    r"lowpriority|description|region|currency|interrupt|frequency|discount|perf|(?:per|price|cost)(?:v?cpu|core|gpu|gi?b(?!p))"
)
_HOURS = {
    r"hour|hrs?\b|/h\b": 1.0,
    r"second|/s(ec)?\b": 1 / 3600,
    r"minute|/min\b": 1 / 60,
    r"daily|day": 24.0,
    r"week": 168.0,
    r"month|/mo\b": 730.0,
    r"annual|year|/yr\b": 8760.0,
}
"""The periods for which prices are quoted. The clouds count a month as 730 hours."""


def our_names(titles: list[str]) -> list[str]:
    """Return our name for each column that we know, and "" for the others.

    Of columns that are equally likely to be the price, all but the first are named `price 1`, `price 2`.
    """
    if OUR_COLUMNS.issubset(titles):
        return titles
    words = [letters(title) for title in titles]
    names = [""] * len(titles)
    for name, patterns in _SPELLINGS.items():
        found = (i for pattern in patterns for i, word in enumerate(words) if re.fullmatch(pattern, word))
        if (index := next(found, None)) is not None:
            names[index] = name
    if "cpus" not in names:
        names = ["cpus" if name == "cores" else name for name in names]
    prices = [index for index, word in enumerate(words) if not _OTHER_PRICE.search(word) and not names[index]]
    if spot := [index for index in prices if _SPOT.search(words[index])]:
        names[max(spot, key=lambda index: bool(re.search("av", words[index])))] = "spot_price"
    ranks = {i: _rank(titles[i]) for i in prices if i not in spot and _PRICE.search(words[i])}
    likeliest = [index for index, rank in ranks.items() if rank == max(ranks.values())]
    for number, index in enumerate(likeliest):
        names[index] = f"price {number}" if number else "price"
    return names


def letters(title: str) -> str:
    """Return a column's name without its blanks and punctuation."""
    return re.sub(r"[^a-z0-9$€£]", "", title.lower().replace("(s)", "s"))


def hours_in(text: str) -> float | None:
    """Return the hours of the period that a title or a cell names, or None if it names none."""
    text = text.lower().replace("_", " ").replace("/ ", "/")
    # The first one counts, as in `Monthly price (730 hours)`.
    named = [(found.start(), hours) for sign, hours in _HOURS.items() if (found := re.search(sign, text))]
    return min(named)[1] if named else None


def memory_unit(title: str) -> str | None:
    found = re.search(r"[mgt]i?b$", letters(title))
    return found[0] if found else None


def _rank(title: str) -> tuple[bool, ...]:
    word = letters(title)
    return word == "price", hours_in(title) in (1, None), "linux" in word, "demand" in word
