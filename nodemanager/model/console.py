"""The lines that a boot script prints on its VM's console, and how to find them there again."""

STAGE = "nodemanager: "
"""The beginning of the line that opens each stage of a boot."""
FAILURE = f"{STAGE}the boot failed"


def excerpt(console: str, most: int) -> list[str]:
    """Return at most this many lines that show how a boot ended.

    A console ends with host keys, a login prompt or a shutdown, so this begins at the script's last stage.
    """
    lines = [line for line in console.splitlines() if line.strip()]
    failures = [index for index, line in enumerate(lines) if FAILURE in line]
    end = failures[-1] if failures else len(lines)
    stages = [index for index, line in enumerate(lines[:end]) if STAGE in line]
    shown = lines[stages[-1] if stages else 0 : end + 1]
    if len(shown) <= most or not stages:
        return shown[-most:]
    first = 1 if failures else most // 2
    return [*shown[:first], "...", *shown[first + 1 - most :]]
