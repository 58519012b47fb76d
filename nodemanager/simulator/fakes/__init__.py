"""Models of a scheduler and a cloud, behind the same ports as the real ones."""
